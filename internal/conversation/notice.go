package conversation

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
)

// Notice is an item in Belay's words, for each kind of reader. Any of the three may be
// empty. They can hold an agent's text, which the renderer has to escape.
type Notice struct {
	// Log is for a reader who sees nothing but lines as they come, as in a terminal.
	Log []Note
	// Page is for one who also sees the thread's state and its queue, and so needs less.
	Page Note
	// Agent is for an agent that is told the conversation afterwards.
	Agent string
}

// Note is a line, and text to quote under it.
type Note struct {
	Tone       Tone
	Head, Body string
	// List follows Body. Each of its entries must stay on one line.
	List []string
	// Routine is set if only a full timeline shows it, and not a log beside the agent's reply.
	Routine bool
}

// Tone is how much a note stands out.
type Tone string

// The tones.
const (
	Plain  Tone = ""
	Quiet  Tone = "quiet"
	Strong Tone = "strong"
	Good   Tone = "good"
	Warn   Tone = "warn"
	Bad    Tone = "bad"
)

const restored = "Your workspace was restored from its last checkpoint. "

var proofs = map[contracts.Proof]string{
	contracts.ProofNamespace:    "Every process of the agent is dead.",
	contracts.ProofSubreaper:    "Every process of the agent is dead.",
	contracts.ProofProcessGroup: "The agent's process group is dead. A process that left it may live on.",
	contracts.ProofNoProcess:    "No process was running.",
	contracts.ProofOperator:     "An operator vouched that its machine is off.",
}

// Notice words the item. This is where a new type of event gets its words.
func (it Item) Notice() Notice {
	var n Notice
	by := clause(" by ", it.Actor)
	switch d := it.Data.(type) {
	// The thread.
	case *contracts.ThreadCreated:
		n.created(d)
	case *contracts.ThreadTitled:
		n.routine(Quiet, fmt.Sprintf("titled %q", d.Title))
	case *contracts.ThreadConfigured:
		settings := wording.Settings(d.Settings) + clause(": ", d.Reason)
		n.log(Strong, "settings are now "+settings)
		n.page(Plain, "Settings", settings)
	case *contracts.ThreadQuarantined:
		n.log(Bad, "quarantined: "+d.Detail)
		n.page(Bad, "Quarantined", d.Detail)
	case *contracts.ThreadRecovered:
		n.log(Good, "recovered"+proof(d.Proof)+clause(", and left node ", d.LeftNode)).Body = d.Lost
		n.page(Good, "Recovered"+by, strings.TrimSpace(proofs[d.Proof]+" "+d.Lost))
		n.Agent = clause(restored, d.Lost)
	case *contracts.ThreadMoved:
		n.moved(d)
	case *contracts.ThreadSlept:
		slept := (time.Duration(d.SleptMS) * time.Millisecond).Round(time.Second)
		words := fmt.Sprintf("Belay stood still for %s, which counts against no limit or expiry", slept)
		n.routine(Quiet, words)
		n.page(Plain, "Asleep", words+".")
	case *contracts.ThreadRestored:
		from := d.From.UTC().Format(time.DateTime) + " UTC"
		n.log(Strong, "restored from the backup of "+from)
		n.page(Plain, "Restored from a backup", "What happened after "+from+" is lost. The queue is held.")
	case *contracts.ThreadArchived:
		n.log(Quiet, "archived"+by+clause(": ", d.Reason))
		n.page(Plain, "Archived"+by, d.Reason)
	case *contracts.ThreadUnarchived:
		n.log(Quiet, "unarchived"+by)
		n.page(Plain, "Unarchived"+by, "")
	case *contracts.DeletionRequested:
		n.log(Warn, "to be deleted"+by+", once its agents have ended")
		n.page(Warn, "Being deleted"+by, "It goes once its agents have ended.")
	case *contracts.RedactionRequested:
		n.routine(Quiet, "redaction "+d.ID+" requested"+by)
		n.page(Plain, "Redaction "+d.ID+" requested"+by, "")
	case *contracts.ThreadRedacted:
		n.log(Warn, "redacted ("+d.ID+"): "+wording.Events(d.Events))
		n.page(Warn, "Redacted", "The texts of "+wording.Events(d.Events)+" are erased.")
	case *contracts.ThreadDeleted:
		n.log(Bad, "deleted"+by+clause(": ", d.Reason))
	case *contracts.CommandRefused:
		n.routine(Bad, fmt.Sprintf("%s refused: %s", d.Verb, d.Detail))
	case *contracts.Unknown:
		n.routine(Quiet, string(it.Type))

	// Messages and the queue.
	case *contracts.MessageQueued:
		n.queued(it.Actor, d)
	case *contracts.MessageDelivered:
		n.delivered(d)
	case *contracts.MessageReturned:
		n.log(Warn, "message "+d.ID+" is back in the queue, unread")
	case *contracts.MessageEdited:
		if len(d.Results) > 0 && it.Actor == "" {
			n.routine(Quiet, "message "+d.ID+" now brings the results of "+list(d.Results))
		} else {
			n.log(Quiet, "message "+d.ID+" edited"+by).Body = d.Text
		}
	case *contracts.MessageMoved:
		n.routine(Quiet, "message "+d.ID+" moved"+clause(" before ", d.Before)+clause(" up, to ", string(d.Lane)))
	case *contracts.MessageRemoved:
		if !d.Unprompted {
			n.routine(Quiet, "message "+d.ID+" removed"+by)
		}
	case *contracts.QueueHeld:
		n.log(Warn, "queue held"+clause(": ", d.Reason)).Routine = d.Reason == ""
		if d.Reason != "" {
			n.page(Warn, "The queue is held", d.Reason)
		}
	case *contracts.QueueResumed:
		n.routine(Quiet, "queue resumed")

	// Runs and Stops.
	case *contracts.RunStarted:
		n.routine(Quiet, "run started on "+d.Node)
	case *contracts.RunContinued:
		n.log(Quiet, "the agent continues"+clause(", and is told of ", list(d.Requests)))
	case *contracts.RunEnded:
		n.runChanges(it, d.Changes)
		n.runEnded(it.Run, d)
	case *contracts.EnvironmentReady: // A page has this in its heading.
		if _, isNews := it.Part.(Unwalled); isNews {
			asks := when(!d.Whole(), ", so approvals edits and auto do not count")
			n.log(Warn, wording.Weakness(&d.Sandbox)+asks).Body = d.Unwalled
		}
	case *contracts.EnvironmentReleased:
		n.released(d)
	case *contracts.StopRequested:
		spared := clause(", sparing what a person started on ", list(d.Spared))
		n.log(Warn, "Stop requested"+by+clause(", reaching ", list(d.Children))+spared+clause(": ", d.Reason))
		n.page(Plain, "Stop requested"+by, d.Reason)
	case *contracts.StopSettled:
		n.stopSettled(d)

	// The agent.
	case *contracts.SandboxBlocked:
		n.log(Warn, d.Detail)
		n.page(Warn, "Sandbox", d.Detail)
		n.Agent = d.Detail
	case *contracts.AgentNotice:
		n.log(Warn, d.Text)
		n.page(Warn, "Notice", d.Text)
		if it.Run == "" { // It is how a native subagent was briefed.
			n.Agent = d.Text
		}
	case *contracts.AgentPlan:
		plan := n.log(Quiet, "plan")
		for _, step := range d.Entries {
			plan.List = append(plan.List, "["+step.Status+"] "+step.Text)
		}
	case *contracts.AgentBackground:
		if len(d.Commands) == 0 {
			n.routine(Quiet, "nothing is left in the background")
		} else {
			n.log(Quiet, "in the background").List = wording.Background(d.Commands)
		}
	case *contracts.ModelWaiting:
		n.log(Warn, wording.Waiting(d.Cause)+clause(": ", d.Detail))
	case *contracts.SessionSaved:
		n.routine(Quiet, "the agent's session is saved")
	case *contracts.SessionChanged:
		n.sessionChanged(d)
	case *contracts.ToolStarted:
		n.log(Quiet, d.Kind+": "+wording.Gist(d.Action))
	case *contracts.ToolUpdated:
		if it.Part.(Call).Revealed { // If no one is asked, nothing else shows it.
			n.log(Quiet, d.Kind+": "+wording.Gist(d.Action))
		}
	case *contracts.ToolEnded:
		n.callEnded(it.Part.(Call))

	// Requests.
	case *contracts.RequestPending:
		wants := cmp.Or(answers[d.Kind], string(d.Kind)) + wording.Deadline(d.ExpiresAt)
		n.routine(Warn, d.ID+" asks for "+wants+bracket(d.Rule)+clause(": ", d.Reason))
		if d.Reason != "" {
			n.page(Plain, "Why "+d.ID+" is asked", d.Reason)
		}
	case *contracts.RequestSettled:
		n.requestSettled(it.Part.(Request))
	case *contracts.RequestRepeated:
		if d.Wait == 0 && d.Call == "" {
			n.routine(Quiet, "nothing waits for "+d.Request+" any more, but it stays open")
		} else {
			n.routine(Quiet, "the agent asks again, as in "+d.Request)
		}
	case *contracts.RequestDropped:
		n.log(Warn, "the answer to "+d.Request+" goes unused: "+d.Reason)
		n.page(Warn, "The answer to "+d.Request+" was not used", d.Reason)

	// Children and schedules.
	case *contracts.ChildCreated:
		started := wording.Noun(d.Kind) + " started" + clause(" by ", d.Parent) + wording.About(d.Agent, d.Title)
		n.log(Strong, started+when(d.Checkout, " in a checkout of its own"))
		n.Agent = "Another agent started you to work on: " + d.Title
	case *contracts.ChildResumed:
		n.log(Quiet, "at work again")
	case *contracts.ChildEnded: // Its result was told as it was said.
		outcome := wording.Outcome(d.Outcome, d.Cause)
		diff := when(it.Part == Patch, ", with a diff (belay diff THREAD --child "+it.Child+")")
		n.log(goodIf(d.Outcome == contracts.ChildCompleted), "ended: "+outcome+diff).Body = d.Error
		n.page(Plain, "Ended: "+outcome, d.Error)
	case *contracts.ResultFetched:
		n.routine(Quiet, "its parent has fetched the result")
	case *contracts.ResultDiscarded:
		n.routine(Quiet, "the result is discarded: "+d.Reason)
	case *contracts.TaskAwaited:
		n.log(Quiet, "the agent waits for "+list(d.Children))
	case *contracts.TaskAnswered:
		if d.Error != "" {
			n.routine(Bad, "a call about tasks was refused: "+d.Error)
		}
	case *contracts.ScheduleAdded:
		timing := wording.Timing(d.Timing) + ", first at " + wording.Next(d.Scheduled)
		n.routine(Strong, "schedule "+d.ID+" added"+by+": "+timing).Body = d.Text
	case *contracts.ScheduleFired:
		if d.Skipped != "" {
			n.routine(Warn, "schedule "+d.Schedule+" skipped a firing: "+d.Skipped)
		} else {
			n.routine(Quiet, "schedule "+d.Schedule+" fired")
		}
	case *contracts.ScheduleRemoved:
		n.routine(Quiet, "schedule "+d.Schedule+" removed"+by)

	// The workspace.
	case *contracts.WorkspacePrepared:
		if d.Inexact != "" {
			n.log(Bad, fmt.Sprint("the files differ from checkpoint ", d.Number)).Body = d.Inexact
		} else {
			files := when(d.Commit != "", fmt.Sprint(", with the files of checkpoint ", d.Number))
			n.routine(Quiet, "workspace prepared"+clause(" at ", d.Base[:min(len(d.Base), 12)])+files)
		}
	case *contracts.WorkspaceLost:
		n.log(Bad, "the files are back at the last checkpoint").Body = d.Lost
		n.page(Bad, "The files are back at the last checkpoint", d.Lost)
		n.Agent = restored + d.Lost
	case *contracts.CheckpointTaken:
		n.checkpointTaken(it, d)
	case *contracts.CheckpointFailed:
		n.log(Bad, "the files are not saved").Body = d.Error
		n.page(Warn, "The files were not saved", d.Error)
	case *contracts.SaveRequested:
		n.routine(Quiet, "node "+d.Node+" is asked to save the folder"+by)
	case *contracts.SaveEnded:
		if d.Unsaved != "" {
			n.log(Bad, "not all work is saved").Body = d.Unsaved
			n.page(Warn, "Not all work is saved", d.Unsaved)
		} else {
			n.routine(Quiet, "all work is saved, and was read back")
			n.page(Good, "Saved", "All of the work was read back.")
		}
	case *contracts.WorkDiscarded:
		n.log(Warn, "what cannot be saved is given up"+by).Body = d.Unsaved
		n.page(Warn, "Unsaved work given up"+by, d.Unsaved)
	case *contracts.RewindRequested:
		n.routine(Strong, "rewind "+d.Rewind+" to "+wording.Point(d.RewindPoint)+" requested"+by)
		n.page(Plain, "Rewind "+d.Rewind+" requested"+by, "")
	case *contracts.ThreadRewound:
		head := "rewound (" + d.Rewind + "): the files and the conversation are those of "
		n.log(Strong, head+wording.Point(d.RewindPoint)).Body = clause("Not all is as it was then: ", d.Unsaved)
	case *contracts.RewindFailed:
		n.log(Bad, "rewind "+d.Rewind+" did not happen").Body = d.Error
		n.page(Bad, "Rewind "+d.Rewind+" did not happen", d.Error)
	}
	return n
}

// log adds a line to the log, and returns it for the caller to complete.
func (n *Notice) log(tone Tone, head string) *Note {
	n.Log = append(n.Log, Note{Tone: tone, Head: head})
	return &n.Log[len(n.Log)-1]
}

func (n *Notice) routine(tone Tone, head string) *Note {
	note := n.log(tone, head)
	note.Routine = true
	return note
}

func (n *Notice) page(tone Tone, head, body string) {
	n.Page = Note{Tone: tone, Head: head, Body: body}
}

func (n *Notice) created(d *contracts.ThreadCreated) {
	w := d.Workspace
	where := clause(" in ", w.Dir) + clause(" in a checkout of ", w.Repo) + clause(" at ", w.Ref)
	settings := d.Settings(d.Plan)
	settings.Approvals = d.Approvals
	note := n.routine(Quiet, "thread created for "+wording.Settings(settings)+where)
	if d.Fork != nil {
		note.Head += ", as a fork of " + d.Fork.Thread + " after " + d.Fork.Run
		note.Body = clause("Its files may be older than that: ", d.Fork.Unsaved)
	}
}

func (n *Notice) moved(d *contracts.ThreadMoved) {
	n.log(Warn, "left node "+d.LeftNode+clause(": ", d.Reason)).Body = clause("Given up: ", d.Lost)
	why := "because " + d.Reason + ". The next run starts from the last checkpoint."
	n.page(Plain, "Left node "+d.LeftNode, why+clause(" Given up: ", d.Lost))
	if d.Lost != "" {
		n.Page.Tone = Warn
		n.Agent = restored + "A person gave up the work that could not be saved: " + d.Lost + "."
	}
}

// origins name the sender of the messages that Belay queues, which have no actor.
var origins = map[contracts.Origin]string{contracts.OriginAgent: "an agent", contracts.OriginSchedule: "a schedule"}

func (n *Notice) queued(actor string, d *contracts.MessageQueued) {
	switch {
	case wording.StandIn(d.Message) != "": // It is told when it runs.
	case len(d.Results) > 0: // Its text repeats what the tasks said.
		n.routine(Strong, "message "+d.ID+" brings the results of "+list(d.Results))
	default:
		from := clause(" from ", cmp.Or(actor, origins[d.Origin]))
		how := clause(", to ", string(d.Lane)) + clause(", with ", wording.Choice(d.Choice))
		note := n.routine(Strong, "message "+d.ID+from+how)
		note.Body = strings.TrimSuffix(d.Text, "\n")
		for _, a := range d.Attachments {
			note.Body += "\n[attached: " + cmp.Or(a.Name, a.Object) + "]"
		}
	}
}

func (n *Notice) delivered(d *contracts.MessageDelivered) {
	switch standIn := wording.StandIn(d.Message); {
	case standIn != "":
		n.log(Strong, standIn)
	case len(d.Results) > 0:
		n.log(Quiet, "the agent wakes to the results of "+list(d.Results))
	case d.Steer:
		n.log(Quiet, "message "+d.ID+" steers the run")
	default:
		n.routine(Quiet, "message "+d.ID+" delivered")
	}
}

// runChanges gives figures only if they are those of the run's diff.
func (n *Notice) runChanges(it Item, changes *contracts.Changes) {
	if changes == nil || changes.Empty() {
		return
	}
	size := "see belay diff THREAD" + clause(" --child ", it.Child) + " --run " + it.Run + " --stat"
	if f := it.Part.(RunEnd).Figures; f != nil {
		size = wording.Tally(f.Files, f.Added, f.Removed)
	}
	n.log(Quiet, fmt.Sprintf("checkpoint %d: %s", changes.Number, size))
}

func (n *Notice) runEnded(run string, d *contracts.RunEnded) {
	if d.Usage != nil {
		n.log(Quiet, "usage: "+wording.Usage(*d.Usage))
	}
	outcome, resumes := wording.Outcome(d.Outcome, d.Cause), !d.ResumesAt.IsZero()
	switch {
	case d.Outcome == contracts.RunPaused:
		n.log(Warn, "run "+outcome+": the agent has no process until there is an answer")
	case resumes:
		at := d.ResumesAt.Local().Format(time.DateTime + " MST")
		n.log(Warn, "run "+outcome+": the thread goes on by itself at "+at).Body = d.Error
	default:
		n.routine(goodIf(d.Outcome == contracts.RunCompleted), "run "+outcome).Body = d.Error
	}
	switch {
	case d.Outcome == contracts.RunCompleted, d.Outcome == contracts.RunStopped: // The reply, or the Stop, says it.
	case d.Outcome == contracts.RunPaused:
		n.page(Plain, "Paused", "The agent has no process. An answer continues the run.")
	case d.Outcome == contracts.RunRestarted:
		n.page(Plain, "Restarted", "")
	case resumes:
		n.page(Warn, "Run "+run+" "+outcome, d.Error)
	default:
		n.page(Bad, "Run "+run+" "+outcome, d.Error)
	}
	if d.Cause != "" || d.Outcome != contracts.RunCompleted {
		n.Agent = fmt.Sprintf("This turn was cut short: %s%s.", d.Outcome, bracket(string(d.Cause)))
	}
}

func (n *Notice) released(d *contracts.EnvironmentReleased) {
	if len(d.Ended) > 0 {
		ended := wording.Background(d.Ended)
		n.log(Plain, wording.LeftRunning).List = ended
		n.Page = Note{Head: "Ended what the agent had left running", List: ended}
	}
	n.routine(Quiet, "the agent's processes are gone"+proof(d.Proof))
}

func (n *Notice) stopSettled(d *contracts.StopSettled) {
	n.routine(goodIf(d.Outcome != contracts.StopFailed), wording.Stop(d))
	switch d.Outcome {
	case contracts.StopStopped:
		n.page(Good, "Stopped", proofs[d.Proof])
	case contracts.StopNotRunning:
		n.page(Plain, "Nothing was running", d.Detail)
	default:
		n.page(Bad, "Not stopped: processes may be alive", d.Detail)
	}
}

func (n *Notice) sessionChanged(d *contracts.SessionChanged) {
	switch {
	case d.Cleared:
		n.log(Strong, "the conversation starts afresh: the agent has forgotten what came before")
	case d.Session == "":
		n.routine(Quiet, "the agent has no session that it could restore")
	default:
		n.routine(Quiet, "the agent goes on in another session")
	}
	n.page(Plain, "Session", n.Log[0].Head)
}

func (n *Notice) callEnded(call Call) {
	if p := call.Proposal; p != nil {
		n.log(Strong, "the agent's plan"+wording.Whole(p.Whole)).Body = p.Plan
	}
	r := call.Result
	head := "call " + string(r.Outcome) + when(r.AfterCancel, " after the run was cancelled") + wording.Whole(r.Whole)
	n.log(goodIf(r.Outcome == contracts.ToolCompleted), head).Body = r.Output
}

var answers = map[contracts.RequestKind]string{
	contracts.KindQuestion: "an answer", contracts.KindTool: "a tool's result",
}

// requestSettled names a host, which no call before it has shown.
func (n *Notice) requestSettled(r Request) {
	d := r.Settled
	outcome := d.Request + when(r.Host != "", bracket(wording.Gist(r.Action))) + " " + string(d.Outcome)
	outcome += clause(" by ", d.By)
	head := outcome + bracket(d.Rule)
	if g := d.Grant; g != nil {
		remembered, reach := ", remembered for the "+string(g.Scope), bracket(wording.Beyond(g.Prefix, ""))
		head, outcome = head+remembered+" as "+g.ID+reach, outcome+remembered+reach
	}
	good := d.Outcome == contracts.RequestAllowed || d.Outcome == contracts.RequestAnswered
	n.log(goodIf(good), head+clause(": ", d.Reason)).Body = string(d.Value)
	n.page(Plain, "Request "+outcome, cmp.Or(wording.Indent(d.Value), d.Reason))
}

// checkpointTaken leaves a run's figures to runChanges, as the run may take more checkpoints.
func (n *Notice) checkpointTaken(it Item, d *contracts.CheckpointTaken) {
	head := fmt.Sprint("checkpoint ", d.Number)
	if it.Part == Saved {
		source := ", outside the run, by setup or a person: "
		if it.Run == "" {
			source = ", between runs: "
		}
		head += source + wording.Tally(d.Files, d.Added, d.Removed)
	}
	if d.Omitted != "" {
		n.log(Bad, head+when(it.Part == Saved, ", and")+" leaves out").Body = d.Omitted
		n.page(Warn, "Left out of the checkpoint", d.Omitted)
	} else if it.Part == Saved {
		n.log(Quiet, head)
	}
}

func goodIf(good bool) Tone {
	if good {
		return Good
	}
	return Bad
}

func when(condition bool, words string) string {
	if condition {
		return words
	}
	return ""
}

// clause is empty if its value is.
func clause(lead, value string) string { return when(value != "", lead+value) }

func bracket(word string) string { return when(word != "", " ("+word+")") }

func proof(p contracts.Proof) string { return " (proof: " + string(p) + ")" }

func list(names []string) string { return strings.Join(names, ", ") }
