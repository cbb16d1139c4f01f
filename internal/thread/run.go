package thread

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Run is a turn in progress.
type Run struct {
	ID string
	// Message is empty in a continuation.
	Message      string
	Unprompted   bool
	Phase        Phase
	DispatchedAt time.Time
	// StartedAt is moved on by each sleep, as are the times of its environment.
	StartedAt time.Time
	// From is the checkpoint that it found.
	From string
	// Calls are those without a result.
	Calls []Call
	// Awaits are the agent's calls that wait for tasks.
	Awaits []contracts.TaskAwaited
	// HeldBack is set if, when it began to pause, its allowed calls could not start.
	HeldBack bool
	// Steered is set once a steer was delivered. An agent that was in a turn of its own may
	// have read that, and never got to the prompt.
	Steered bool
	// Waiting is set while the agent waits on its model.
	Waiting *contracts.ModelWaiting
	Usage   contracts.Usage
	// Saved is a copy of the session that has this run's turn.
	Saved *contracts.SavedSession
}

// Phase is how far a run has come.
type Phase uint8

// The phases, in order.
const (
	Dispatched Phase = iota // offered to the nodes
	Claimed                 // a node is starting the agent
	Prompted                // the message was delivered
)

// Call is an open tool call.
type Call struct {
	ID      string
	Kind    string
	Since   time.Time
	Running bool
	// Gate is the call's latest request, if it has made one.
	Gate wire.Outcome
}

// claim gives the run to the node, if the node and the state agree on whether an
// environment exists.
func (d *draft) claim(t *Thread, r Report) {
	if t.Run == nil || t.Run.ID != r.Claim.Run || t.claimed() || t.closing() || t.quarantined() {
		return
	}
	epoch, limits := d.Epochs+1, d.limitsFrom(r.Claim.Limits)
	if t.Child != "" && d.Limits != (contracts.Limits{}) {
		limits = nil
	}
	switch {
	case t.Env == nil && r.Epoch == 0 && (d.home(t) == "" || d.home(t) == r.Node) && !d.avoids(t, r.Node):
	case t.Env != nil && r.Epoch == t.Env.Epoch && r.Node == t.Env.Node && r.Incarnation == t.Env.Incarnation:
		epoch, limits = r.Epoch, nil
	default:
		return
	}
	d.emit(t, t.Run.ID, &contracts.RunStarted{
		Message: t.Run.Message, Node: r.Node, Incarnation: r.Incarnation, Epoch: epoch,
		Isolation: r.Claim.Isolation, StopTimeoutMS: r.Claim.StopTimeout.Milliseconds(), Limits: limits,
	})
}

// unfinished are the stop reasons that are no success, though the agent gives no error.
var unfinished = map[string]wire.Finished{
	"max_tokens": {
		Cause: contracts.CauseCutOff,
		Error: "the reply was cut off at the model's limit on tokens: tell the agent to go on, or ask for less at once",
	},
	"max_turn_requests": {
		Cause: contracts.CauseCutOff,
		Error: "the agent ended its turn at its limit on steps, or because it was going in circles: " +
			"look at its last calls, and tell it how to go on",
	},
	"cancelled": {
		Cause: contracts.CauseCutOff,
		Error: "the agent cancelled its turn, though no one stopped it: tell it to go on",
	},
	"refusal": {
		Cause: contracts.CauseRefused,
		Error: "the model refused to go on: put the task another way, or choose another model",
	},
}

// finish ends a run whose agent ended its turn. During a teardown the run stays
// open instead, until its processes are dead.
func (d *draft) finish(t *Thread, turn wire.Finished) {
	if t.closing() {
		return
	}
	end := contracts.RunEnded{Outcome: contracts.RunCompleted, StopReason: turn.StopReason}
	if reason := turn.StopReason; turn.Error == "" && reason != "" && reason != "end_turn" {
		const unknown = "the agent ended its turn with %q, which does not say that it was done: " +
			"look at what it last said"
		turn = cmp.Or(unfinished[reason], wire.Finished{Error: fmt.Sprintf(unknown, reason)})
	}
	if turn.Error != "" {
		end.Outcome, end.Cause, end.Error = contracts.RunFailed, turn.Cause, turn.Error
	}
	if end.Cause == contracts.CauseUsageLimit {
		d.planResume(t, &end, turn.ResetAt)
	}
	d.endRun(t, end, contracts.ToolUnknown)
	// An agent reads its login and its settings when it starts.
	if end.Cause == contracts.CauseLogin || end.Cause == contracts.CauseUnsupported {
		d.close(t, contracts.CloseRestart, "")
	}
}

// endRun is the only way for a run to end. It first closes all that the run left
// open, giving calls without a result of their own the outcome fallback.
func (d *draft) endRun(t *Thread, end contracts.RunEnded, fallback contracts.ToolOutcome) {
	// A lost node may have passed on more than it ever reported.
	if t.prompted() && !t.quarantined() {
		for _, o := range slices.Clone(t.Env.Pending) {
			if m := messageOf(o); m != nil {
				d.giveBack(t, *m)
			}
		}
	}
	d.closeOpen(t.speaker(), "the run ended", fallback)
	if end.Outcome != contracts.RunPaused {
		d.dropUnused(t)
	}
	if changes := d.changes(t, t.Run.From); changes != (contracts.Changes{}) {
		if !t.claimed() { // One Stop may end such a run in every thread of the family.
			changes.Unsaved = contracts.Abridge(changes.Unsaved, contracts.MaxLabel)
		}
		end.Changes = &changes
	}
	end.Usage = t.usageOfRun()
	if !t.quarantined() { // A lost agent may have gone on since.
		end.Saved = t.Run.Saved
	}
	message := t.Run.Message
	if end.Cause == contracts.CauseUnsupported && message != "" {
		end.Error += "\n" + t.refusedMessage()
	}
	d.emit(t, t.Run.ID, &end)
	if end.Cause == contracts.CauseUnsupported {
		d.refuseChoice(t, message)
	}
	if end.Outcome == contracts.RunFailed && end.ResumesAt.IsZero() || end.Outcome == contracts.RunAbandoned {
		d.hold(t)
	}
}

// dropUnused says which outcomes end with the run, so that none is accepted and
// then silently ignored.
func (d *draft) dropUnused(t *Thread) {
	d.dropWhere(t, "the agent did not make the call again", func(c Carried) bool {
		return c.Told && c.Result == contracts.RequestAllowed && c.Action.Plan == "" && c.Action.Host == ""
	})
	if !t.prompted() {
		return
	}
	why := "the run ended before the agent got the answer"
	if t.quarantined() {
		why = "the node was lost, and the agent may not have got the answer"
	}
	for _, o := range t.unsentOutcomes(false) {
		d.emit(t, "", &contracts.RequestDropped{Request: o.Request, Reason: why})
	}
}

func (d *draft) closeOpen(s speaker, why string, fallback contracts.ToolOutcome) {
	d.cancelWhere(why, s.asks)
	for _, call := range slices.Clone(*s.calls(s.run)) {
		d.endCall(s, contracts.ToolEnded{Call: call.ID, Outcome: fallback}, true)
	}
}

func (d *draft) startCall(s speaker, started *contracts.ToolStarted) {
	open := 0
	for _, c := range d.natives(s.host) {
		open += len(c.Calls)
	}
	if s.host.Run != nil {
		open += len(s.host.Run.Calls)
	}
	switch {
	case s.call(s.run, started.Call) != nil:
	case open >= contracts.MaxOpenCalls:
		d.close(s.host, contracts.CloseFailure,
			fmt.Sprintf("the agent had more than %d tool calls open at once", contracts.MaxOpenCalls))
	default:
		d.emit(s.Thread, s.run, started)
	}
}

// endCall is the only way for a call to end. Late is set unless the agent gave
// the result before any cancel.
func (d *draft) endCall(s speaker, result contracts.ToolEnded, late bool) {
	d.cancelWhere("its call ended", func(r Request) bool { return s.asks(r) && r.Call == result.Call })
	if outcome := s.overrule(s.call(s.run, result.Call), late); outcome != "" {
		result = contracts.ToolEnded{Call: result.Call, Outcome: outcome}
	}
	d.emit(s.Thread, s.run, &result)
}

// overrule returns the outcome of a call that is known not to have run. Agents
// misreport those, so it outranks their word.
func (s speaker) overrule(c *Call, late bool) contracts.ToolOutcome {
	t := s.Thread
	cutOff := late && s.run != "" && t.pausing()
	switch c.Gate.Result {
	case contracts.RequestDenied:
		return contracts.ToolDenied
	case contracts.RequestAllowed, contracts.RequestAnswered:
		// A lost node may have passed on more than it ever reported.
		unheard := s.host.unsent(c.Gate.Request) && !s.host.quarantined()
		if unheard && (cutOff || c.Gate.Kind == contracts.KindApproval) || cutOff && !c.working(t.Run.HeldBack) {
			return contracts.ToolNotExecuted
		}
	case contracts.RequestCancelled:
		// Asking was the call's work, and that had begun.
		if c.Gate.Kind != contracts.KindApproval && late {
			return contracts.ToolInterrupted
		}
		return contracts.ToolNotExecuted
	default:
		if answer := t.carried(c.Gate.Request); answer != nil && answer.Result == contracts.RequestDenied {
			return contracts.ToolDenied
		}
		// A lost node may not have reported the start of a call that needed no answer.
		if c.Gate.Request != "" || cutOff && !c.Running && !s.host.quarantined() {
			return contracts.ToolNotExecuted
		}
	}
	return ""
}

// An agent can begin a turn by itself, as when a background command ends. Its node
// keeps what it says, and dispatch queues a message to stand for the turn. That runs
// like any other, so the turn can be approved, stopped and saved like any other.

func (t *Thread) unprompted() *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.Unprompted })
}

// expectsWaking reports whether t's agent has a command whose end will start a turn.
func (t *Thread) expectsWaking() bool {
	return t.Env != nil && !t.closing() && !t.quarantined() && len(t.Env.Background) > 0
}

func (d *draft) began(t *Thread) {
	if t.closing() || t.unprompted() != nil {
		return
	}
	// No hold keeps back an agent that wakes itself, so only a Stop can end a row of these.
	if d.Spent.Wakeups >= d.Limits.Wakeups && d.stopOn(t) == nil {
		d.beginStop(t, true, d.ownID("limit"),
			fmt.Sprintf("agents have woken %d times since the last message from outside (limits.wakeups)", d.Spent.Wakeups))
		return
	}
	d.emit(t, "", &contracts.MessageQueued{Lane: contracts.LaneNext, Message: contracts.Message{
		ID: d.ownID("turn"), Text: "The agent began this turn by itself.", Origin: contracts.OriginAgent, Unprompted: true,
	}})
}

// dropUnprompted removes the message for a turn that is gone with its process, or that
// another run has taken. If a node has claimed its run, the teardown ends that first.
func (d *draft) dropUnprompted(t *Thread) {
	q := t.unprompted()
	if q == nil || t.starts(q.ID) && t.claimed() {
		return
	}
	message := q.Message
	if t.starts(q.ID) {
		end := contracts.RunEnded{
			Outcome: contracts.RunFailed, Error: "the agent began a turn by itself, and its process ended before that could run",
		}
		d.endRun(t, end, contracts.ToolUnknown)
	}
	d.retract(t, message)
}

// orphaned is the end of a task's work if its process goes while a command is to wake it.
func (e *Env) orphaned() contracts.RunEnded {
	commands := contracts.Abridge(strings.Join(e.Background, "; "), contracts.MaxReason/2)
	return contracts.RunEnded{
		Outcome: contracts.RunFailed,
		Error:   "its process ended before what it ran in the background, so no one saw how that went: " + commands,
	}
}

// How long a thread waits after a usage limit.
const (
	// firstGuess applies if the agent gives no time, and doubles with each wait. All of
	// them together outlast the five hours that subscriptions commonly count in.
	firstGuess = 15 * time.Minute
	// afterStaleReset applies if the time that it gives has passed, and doubles too.
	afterStaleReset = time.Minute
	// longestRest covers a weekly allowance.
	longestRest = 8 * 24 * time.Hour
)

// resting reports whether t waits out a usage limit.
func (t *Thread) resting() bool { return !t.ResumesAt.IsZero() }

// planResume adds to the end of a run when its thread goes on, or why it does not.
func (d *draft) planResume(t *Thread, end *contracts.RunEnded, reset time.Time) {
	switch {
	case t.resting(): // The agent has begun this turn by itself, during the wait.
		reset = t.ResumesAt
	case reset.IsZero():
		reset = d.world.Now.Add(firstGuess << t.Resumes)
	case !reset.After(d.world.Now):
		reset = d.world.Now.Add(afterStaleReset << t.Resumes)
	}
	const clock = "2006-01-02 15:04 MST"
	reset = reset.UTC()
	switch {
	case t.Resumes >= contracts.MaxResumes && !t.resting():
		end.Error += fmt.Sprintf(
			"\nThe thread has waited for it %d times, and waits no more: send a message when there is allowance again.",
			t.Resumes)
	case reset.Sub(d.world.Now) > longestRest:
		end.Error += "\nIt lasts until " + reset.Format(clock) +
			", which is too long to wait: send a message then, or choose another agent."
	default:
		end.ResumesAt = reset
		end.Error += "\nThe thread goes on by itself at " + reset.Format(clock) + "."
	}
}

func (d *draft) goOnWhereDue() {
	for _, t := range d.Threads {
		if t.resting() && !d.world.Now.Before(t.ResumesAt) {
			d.goOn(t)
		}
	}
}

// goOn ends a wait for a usage limit. The agent has the interrupted message in its
// conversation, and may have done a part of it, so that is not sent again.
func (d *draft) goOn(t *Thread) {
	d.emit(t, "", &contracts.MessageQueued{Lane: contracts.LaneNext, Message: contracts.Message{
		ID: d.ownID("resume"), Origin: contracts.OriginSystem, Continues: t.Interrupted,
		Text: "A usage limit interrupted your last turn. Go on from where you were, and do not repeat what is done.",
	}})
}

// noteUsageLimit begins the wait that the end of a run announces, or ends a row of them.
func (t *Thread) noteUsageLimit(run string, end *contracts.RunEnded) {
	switch {
	case t.resting(): // A turn that the agent began by itself leaves the wait as it is.
	case !end.ResumesAt.IsZero():
		t.ResumesAt, t.Interrupted, t.Resumes = end.ResumesAt, run, t.Resumes+1
	case end.Outcome != contracts.RunPaused:
		t.Resumes = 0
	}
}

func (f *Family) onDispatched(t *Thread, e contracts.Event, data *contracts.RunDispatched) {
	f.Runs++
	f.Usage.Runs++
	t.Run = &Run{ID: e.Run, Message: data.Message, DispatchedAt: e.Time, From: f.files(t).Commit}
	if t.native() && t.Session == "" {
		t.History = e.Seq
	}
	q := t.queued(data.Message)
	if q == nil { // The run goes on after a pause.
		return
	}
	t.Run.Unprompted = q.Unprompted
	if !q.Unprompted {
		t.ResumesAt = time.Time{}
	}
	// These two go on with the work of the run before: in its trace, and for whoever began that.
	if !q.Unprompted && q.Continues == "" {
		t.Cause = f.causeOf(t, q.Message)
		t.Personal = t.Child != "" && q.Origin == contracts.OriginUser
	}
	first := Queued{Message: q.Message, QueuedAt: q.QueuedAt}
	t.dequeue(first.ID)
	t.Queue = slices.Insert(t.Queue, 0, first)
}

func (f *Family) onStarted(t *Thread, e contracts.Event, data *contracts.RunStarted) {
	f.reviewHosts(t)
	files := f.files(t)
	files.Save, files.Discarded = Save{}, false
	t.Run.Phase, t.Run.StartedAt, t.Run.From, t.Node = Claimed, e.Time, files.Commit, data.Node
	f.Footprint.Nodes = latest(f.Footprint.Nodes, data.Node)
	if data.Limits != nil {
		f.Limits = *data.Limits
	}
	if t.Env == nil {
		f.Epochs = data.Epoch
		t.Env = &Env{
			Epoch: data.Epoch, Node: data.Node, Incarnation: data.Incarnation, Isolation: data.Isolation,
			StopTimeout: millis(data.StopTimeoutMS), Opener: e.Run,
		}
	}
}

func (f *Family) onEnded(t *Thread, e contracts.Event, data *contracts.RunEnded) {
	t.noteUsageLimit(e.Run, data)
	f.carryOver(t, data.Outcome)
	t.Unstarted = ""
	if data.Outcome != contracts.RunPaused {
		f.loosenHosts(t)
	} else if !t.prompted() {
		t.Unstarted = t.Run.Message
		f.parkHosts(t)
	}
	if t.Child == "" {
		f.RewoundTo = nil
	}
	if t.mayHaveGotPrompt() || t.Run.Steered {
		t.History, t.Saved = e.Seq, data.Saved
	}
	if t.gotPrompt() {
		t.Session = t.Env.Session
		if data.Cause != contracts.CauseUnsupported {
			t.Worked, t.PriorSession = t.settings(), PriorSession{}
		}
	}
	if t.claimed() { // Only its subagents outlive a run, and still wait for their replies.
		forRun := func(o wire.Order) bool { return o.Reply == nil || !o.Reply.Native }
		t.Env.Pending = slices.DeleteFunc(t.Env.Pending, forRun)
	}
	t.Run, t.LastRun, t.LastEnd = nil, e.Run, *data
	t.LastEnd.Saved = nil // A snapshot has no room for it twice.
}

// noteProgress ends a run's wait on its model, once the agent says or does anything.
func (t *Thread) noteProgress(data contracts.Payload) {
	switch data.(type) {
	case *contracts.AgentText, *contracts.AgentThought, *contracts.AgentPlan, *contracts.ToolStarted,
		*contracts.RequestRaised:
		if t.Run != nil {
			t.Run.Waiting = nil
		}
	default:
	}
}

func (t *Thread) onToolStarted(e contracts.Event, data *contracts.ToolStarted) {
	const maxKind = 16 // That has room for any of ACP's kinds of call.
	call := Call{ID: data.Call, Kind: contracts.Abridge(data.Kind, maxKind), Since: e.Time, Running: data.Running}
	*t.calls(e.Run) = append(*t.calls(e.Run), call)
}

func (t *Thread) onToolEnded(e contracts.Event, data *contracts.ToolEnded) {
	t.carryUnused(e.Run, data)
	*t.calls(e.Run) = slices.DeleteFunc(*t.calls(e.Run), func(c Call) bool { return c.ID == data.Call })
}
