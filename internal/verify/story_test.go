package verify_test

import (
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/verify"
)

var ref = contracts.Ref{Project: "p", Thread: "t"}

// running opens most stories: r1 has m1, in the environment 1.
const running = "create queue1 dispatch1, start1, deliver1, "

func user(id string) contracts.Message {
	return contracts.Message{ID: id, Origin: contracts.OriginUser}
}

func choosing(origin contracts.Origin) contracts.Message {
	return contracts.Message{ID: "m2", Origin: origin, Choice: &contracts.Choice{Approvals: contracts.ApprovalsAuto}}
}

var (
	wakeUp  = contracts.Message{ID: "belay:wake", Results: []string{"c1"}}
	prompt  = contracts.Message{ID: "belay:task", Origin: contracts.OriginAgent}
	program = contracts.Message{ID: "m2", Origin: contracts.OriginSystem}
)

func checkpoint(number uint64) contracts.Checkpoint {
	return contracts.Checkpoint{Base: "base", Commit: strconv.FormatUint(number, 10), Number: number}
}

// toFirstRun leads to the end of running + "save1 end".
func toFirstRun(number uint64) contracts.RewindPoint {
	return contracts.RewindPoint{Rewind: "w1", To: "r1", Through: 7, Checkpoint: contracts.Checkpoint{Base: "base", Commit: "1", Number: number}}
}

var words = map[string]contracts.Payload{
	"create": &contracts.ThreadCreated{},
	"novel":  &contracts.Unknown{},
	"refuse": &contracts.CommandRefused{},

	"queue1":   &contracts.MessageQueued{Message: user("m1")},
	"queue2":   &contracts.MessageQueued{Message: user("m2")},
	"system2":  &contracts.MessageQueued{Message: program},
	"barge2":   &contracts.MessageQueued{Message: program, Lane: contracts.LaneSteer},
	"promote2": &contracts.MessageMoved{Message: user("m2"), Lane: contracts.LaneSteer},
	"deliver1": &contracts.MessageDelivered{Message: user("m1")},
	"deliver2": &contracts.MessageDelivered{Message: user("m2")},
	"steer2":   &contracts.MessageDelivered{Message: user("m2"), Steer: true},
	"return1":  &contracts.MessageReturned{Message: user("m1")},
	"remove2":  &contracts.MessageRemoved{Message: user("m2")},
	"hold":     &contracts.QueueHeld{},
	"resume":   &contracts.QueueResumed{},

	"dispatch":  &contracts.RunDispatched{},
	"dispatch1": &contracts.RunDispatched{Message: "m1"},
	"dispatch2": &contracts.RunDispatched{Message: "m2"},
	"start1":    &contracts.RunStarted{Epoch: 1, Node: "n"},
	"start2":    &contracts.RunStarted{Epoch: 2, Node: "n"},
	"start3":    &contracts.RunStarted{Epoch: 3, Node: "n"},
	"continue":  &contracts.RunContinued{Requests: []string{"q1"}},
	"end":       &contracts.RunEnded{Outcome: contracts.RunCompleted},
	"paused":    &contracts.RunEnded{Outcome: contracts.RunPaused},
	"stopped":   &contracts.RunEnded{Outcome: contracts.RunStopped},
	"abandoned": &contracts.RunEnded{Outcome: contracts.RunAbandoned},

	"cutOff":    &contracts.RunEnded{Outcome: contracts.RunCompleted, StopReason: "max_tokens"},
	"lacks":     &contracts.RunEnded{Outcome: contracts.RunFailed, Cause: contracts.CauseUnsupported},
	"limited":   &contracts.RunEnded{Outcome: contracts.RunFailed, ResumesAt: time.Now().Add(time.Hour)},
	"goOn":      &contracts.MessageQueued{Message: contracts.Message{ID: "belay:resume", Continues: "r1"}, Lane: contracts.LaneNext},
	"goOn2":     &contracts.MessageQueued{Message: contracts.Message{ID: "belay:resume", Continues: "r2"}, Lane: contracts.LaneNext},
	"goOnAgain": &contracts.MessageQueued{Message: contracts.Message{ID: "belay:resume2", Continues: "r1"}, Lane: contracts.LaneNext},
	"began":     &contracts.MessageQueued{Message: contracts.Message{ID: "belay:turn", Unprompted: true}, Lane: contracts.LaneNext},
	"adopt":     &contracts.RunDispatched{Message: "belay:turn"},
	"configure": &contracts.ThreadConfigured{},
	"choose2":   &contracts.MessageQueued{Message: choosing(contracts.OriginUser)},
	"sneak2":    &contracts.MessageQueued{Message: choosing(contracts.OriginAgent)},
	"auto":      &contracts.ThreadConfigured{Settings: contracts.Settings{Approvals: contracts.ApprovalsAuto}},
	"usage":     &contracts.AgentUsage{},

	"close1":   &contracts.EnvironmentClosing{Epoch: 1, Reason: contracts.CloseStop},
	"close2":   &contracts.EnvironmentClosing{Epoch: 2, Reason: contracts.CloseStop},
	"close3":   &contracts.EnvironmentClosing{Epoch: 3, Reason: contracts.CloseStop},
	"park1":    &contracts.EnvironmentClosing{Epoch: 1, Reason: contracts.ClosePause},
	"free1":    &contracts.EnvironmentReleased{Epoch: 1},
	"free2":    &contracts.EnvironmentReleased{Epoch: 2},
	"lose1":    &contracts.ThreadQuarantined{Epoch: 1},
	"recover1": &contracts.ThreadRecovered{Epoch: 1, Proof: contracts.ProofOperator},

	"startB":   &contracts.RunStarted{Epoch: 2, Node: "b"},
	"drain1":   &contracts.EnvironmentClosing{Epoch: 1, Reason: contracts.CloseDrain},
	"move":     &contracts.ThreadMoved{LeftNode: "n"},
	"leave1":   &contracts.ThreadRecovered{Epoch: 1, Proof: contracts.ProofOperator, LeftNode: "n"},
	"inFolder": &contracts.ThreadCreated{Setup: contracts.Setup{Workspace: contracts.Workspace{Dir: "/src"}}},
	"fork2":    &contracts.ThreadCreated{Fork: &contracts.ForkPoint{Checkpoint: checkpoint(2)}},
	"checkout": &contracts.ChildCreated{Kind: contracts.ChildDelegated, Checkout: true},
	"prepare0": &contracts.WorkspacePrepared{Checkpoint: checkpoint(0)},
	"prepare1": &contracts.WorkspacePrepared{Checkpoint: checkpoint(1)},
	"rebase":   &contracts.WorkspacePrepared{Checkpoint: contracts.Checkpoint{Base: "other"}},
	"setup":    &contracts.SetupOutput{},
	"save1":    &contracts.CheckpointTaken{Checkpoint: checkpoint(1)},
	"save2":    &contracts.CheckpointTaken{Checkpoint: checkpoint(2)},
	"unsaved":  &contracts.CheckpointFailed{},
	"end@1":    &contracts.RunEnded{Outcome: contracts.RunCompleted, Changes: &contracts.Changes{Checkpoint: checkpoint(1)}},

	"up":       &contracts.EnvironmentReady{Epoch: 1, Checkpoints: true, Commits: true},
	"upOld":    &contracts.EnvironmentReady{Epoch: 1, Checkpoints: true},
	"omit1":    &contracts.CheckpointTaken{Checkpoint: checkpoint(1), Omitted: "big"},
	"follow2":  &contracts.CheckpointTaken{Checkpoint: contracts.Checkpoint{Base: "later", Began: "base", Commit: "2", Number: 2}},
	"chore":    &contracts.SaveRequested{Node: "n"},
	"safe":     &contracts.SaveEnded{},
	"unsafe":   &contracts.SaveEnded{Unsaved: "why"},
	"discard":  &contracts.WorkDiscarded{},
	"moveLost": &contracts.ThreadMoved{LeftNode: "n", Lost: "what"},
	"moveGone": &contracts.ThreadMoved{LeftNode: "n", Reason: contracts.MovedNodeGone},
	"restored": &contracts.ThreadRestored{},

	"back":      &contracts.RewindRequested{RewindPoint: toFirstRun(1)},
	"rewound":   &contracts.ThreadRewound{RewindPoint: toFirstRun(3), Saved: checkpoint(2)},
	"rewound@2": &contracts.ThreadRewound{RewindPoint: toFirstRun(2)},
	"astray":    &contracts.ThreadRewound{RewindPoint: contracts.RewindPoint{Rewind: "w1", Through: 7, Checkpoint: checkpoint(3)}},
	"stuck":     &contracts.RewindFailed{Rewind: "w1"},
	"undo":      &contracts.RewindRequested{RewindPoint: contracts.RewindPoint{Rewind: "w2", Undoes: "w1", Through: 10, Checkpoint: checkpoint(2)}},

	"redact":   &contracts.RedactionRequested{Redaction: contracts.Redaction{ID: "x1"}},
	"redacted": &contracts.ThreadRedacted{Redaction: contracts.Redaction{ID: "x1"}},

	"archive":   &contracts.ThreadArchived{},
	"unarchive": &contracts.ThreadUnarchived{},
	"delete":    &contracts.ThreadDeleted{},
	"doom":      &contracts.DeletionRequested{Command: "d"},
	"age":       &contracts.ThreadDeleted{Reason: "unused"},

	"text":   &contracts.AgentText{},
	"call":   &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "k"}},
	"work":   &contracts.ToolUpdated{ToolCall: contracts.ToolCall{Call: "k", Running: true}},
	"result": &contracts.ToolEnded{Call: "k", Outcome: contracts.ToolCompleted},
	"doubt":  &contracts.ToolEnded{Call: "k", Outcome: contracts.ToolUnknown},
	"skip":   &contracts.ToolEnded{Call: "k", Outcome: contracts.ToolNotExecuted},

	"ask":    &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Call: "k"}},
	"again":  &contracts.RequestRepeated{Request: "q1", Call: "k", Waiting: contracts.Waiting{Wait: 1}},
	"screen": &contracts.RequestPending{Ask: contracts.Ask{ID: "q1"}, ExpiresAt: time.Now().Add(time.Hour)},
	"lapse":  &contracts.RequestPending{Ask: contracts.Ask{ID: "q1"}, ExpiresAt: time.Now().Add(-time.Hour)},
	"allow":  &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestAllowed, By: "ana"},
	"dial":   &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Action: contracts.Action{Host: "a.test"}}, Waiting: contracts.Waiting{Wait: 1}},
	"probe":  &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Action: contracts.Action{Host: "a.test"}}},
	"hangUp": &contracts.RequestRepeated{Request: "q1"},
	"offer":  &contracts.RequestPending{Ask: contracts.Ask{ID: "q1"}, Prefix: "go", ExpiresAt: time.Now().Add(time.Hour)},
	"always": &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestAllowed, By: "ana", Grant: &contracts.Grant{Decision: contracts.Allow, Prefix: "go"}},
	"cancel": &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestCancelled},
	"expire": &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestExpired},
	"sleep":  &contracts.ThreadSlept{SleptMS: (8 * time.Hour).Milliseconds()},
	"blame":  &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestExpired, By: "ana"},
	"drop":   &contracts.RequestDropped{Request: "q1"},

	"stop":     &contracts.StopRequested{Stop: "s"},
	"stop-r1":  &contracts.StopRequested{Stop: "s", Named: "r1"},
	"stale":    &contracts.StopRequested{Stop: "s", Named: "r1", Stale: true},
	"spare":    &contracts.StopRequested{Stop: "s", Spared: []string{"c1"}},
	"settle":   &contracts.StopSettled{Stop: "s", Outcome: contracts.StopStopped, Proof: contracts.ProofNamespace},
	"unproven": &contracts.StopSettled{Stop: "s", Outcome: contracts.StopStopped, Proof: contracts.ProofNoProcess},
	"idle":     &contracts.StopSettled{Stop: "s", Outcome: contracts.StopNotRunning},
	"fail":     &contracts.StopSettled{Stop: "s", Outcome: contracts.StopFailed},

	"native":  &contracts.ChildCreated{Kind: contracts.ChildNative, Epoch: 1},
	"task":    &contracts.ChildCreated{Kind: contracts.ChildDelegated},
	"subtask": &contracts.ChildCreated{Kind: contracts.ChildDelegated, Parent: "c1"},
	"brief":   &contracts.MessageQueued{Message: prompt},
	"assign":  &contracts.RunDispatched{Message: prompt.ID},
	"revive":  &contracts.ChildResumed{},
	"done":    &contracts.ChildEnded{},
	"fetch":   &contracts.ResultFetched{},
	"ready":   &contracts.MessageQueued{Message: wakeUp},
	"wake":    &contracts.MessageDelivered{Message: wakeUp, Steer: true},
}

// commits reads a story. Commas part its commits, and each word is an event: of the
// root and its latest run, or as in c1:text of a child. +ID makes the commit that
// of an accepted command and -ID of a refused one. v1 gives it the first format. Any
// other word is a gap.
func commits(story string) (all []contracts.Commit) {
	var seq uint64
	runs, latest, ended := 0, map[string]string{}, map[string]bool{}
	for text := range strings.SplitSeq(story, ",") {
		c := contracts.Commit{Version: contracts.FormatVersion}
		for word := range strings.FieldsSeq(text) {
			if status, ok := map[byte]contracts.ReceiptStatus{'+': contracts.Accepted, '-': contracts.Refused}[word[0]]; ok {
				id, message, _ := strings.Cut(word[1:], "=")
				c.ID, c.Receipt = id, &contracts.Receipt{ID: id, Status: status, Message: message}
				continue
			}
			if word == "v1" {
				c.Version = 1
				continue
			}
			seq++
			e := contracts.Event{Seq: seq, Time: time.Now()}
			if child, rest, ok := strings.Cut(word, ":"); ok {
				e.Child, word = child, rest
			}
			if _, ok := words[word].(*contracts.RunDispatched); ok {
				runs++
				latest[e.Child] = "r" + strconv.Itoa(runs)
			}
			if e.Data, e.Run = words[word], latest[e.Child]; e.Data != nil {
				if strings.HasPrefix(string(contracts.TypeOf(e.Data)), "checkpoint.") && ended[e.Run] {
					e.Run = "" // It is that of a teardown, or of a chore.
				}
				e.Type = contracts.TypeOf(e.Data)
				c.Events = append(c.Events, e)
			}
			if _, ok := e.Data.(*contracts.RunEnded); ok {
				ended[e.Run] = true
			}
		}
		if c.Seq = seq; c.Receipt != nil {
			c.Receipt.Seq = seq
		}
		all = append(all, c)
	}
	return all
}

func judge(story string) (j *verify.Journal, found []verify.Violation) {
	j = verify.NewJournal(ref)
	for _, c := range commits(story) {
		found = append(found, j.Add(c)...)
	}
	return j, found
}
