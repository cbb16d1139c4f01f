package follow

import (
	"cmp"
	"context"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// An agent can say and ask without end, so a result is bounded. The events have it all.
const (
	mostAnswer     = 1 << 20
	mostDenials    = 1000
	mostDenialSize = 4 << 10
)

// Result is the last line of `belay run --json`.
type Result struct {
	// Type is "result", which no event has.
	Type    string `json:"type"`
	Thread  string `json:"thread,omitempty"`
	Message string `json:"message,omitempty"`
	// Outcome is one of completed, failed, refused, stopped, held, timed_out, unanswered, interrupted or error.
	Outcome string `json:"outcome"`
	// Cause is why a run failed. Exit is the exit code, and Error the error as stderr has it.
	Cause contracts.Cause `json:"cause,omitempty"`
	Exit  int             `json:"exit"`
	Error *exit.Failure   `json:"error,omitempty"`
	// Answer is the agent's final message. AnswerCut is set if it is only the last MiB of that.
	Answer    string `json:"answer"`
	AnswerCut bool   `json:"answer_cut,omitempty"`
	// Denials are the denied requests, up to 1,000, each with what it asked, `by`, `rule` and `reason`.
	Denials []denial `json:"denials"`
	// MoreDenials counts those that are left out.
	MoreDenials int `json:"more_denials,omitempty"`
	// Changes are those from the first run on, as `diff --stat --json` gives them. It is null if no run
	// has ended that has a checkpoint.
	Changes *changedFiles `json:"changes"`
	// Usage is the sum of the message's runs, their continuations, the wake-ups and the tasks.
	Usage contracts.Usage `json:"usage"`
	// ThreadUsage includes earlier messages.
	ThreadUsage *contracts.Usage `json:"thread_usage,omitempty"`
}

// denial is a request that a person or a rule has turned down.
type denial struct {
	Request string                `json:"request"`
	Kind    contracts.RequestKind `json:"kind,omitempty"`
	Child   string                `json:"child,omitempty"`
	contracts.Action
	By     string `json:"by,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// changedFiles is what `belay diff --stat --json` gives.
type changedFiles struct {
	contracts.Changes
	Files []contracts.FileChange `json:"files"`
}

// outcomes name the exit codes that say what became of the work. The others are "error".
var outcomes = map[int]string{
	exit.OK: "completed", exit.RunFailed: "failed", exit.Refused: "refused", exit.Stopped: "stopped",
	exit.Held: "held", exit.TimedOut: "timed_out", exit.Unanswered: "unanswered", exit.Interrupted: "interrupted",
}

// EndedBy returns r for a command that ends with err, which may be nil.
func (r Result) EndedBy(err error) Result {
	if err != nil {
		r.Error = exit.Explain(err)
		r.Exit, r.Cause = r.Error.Exit, r.Error.Cause
	}
	r.Type, r.Outcome = "result", cmp.Or(outcomes[r.Exit], "error")
	if r.Denials == nil {
		r.Denials = []denial{}
	}
	return r
}

// account gathers a result from the events of a message and of all that it left going.
type account struct {
	sum  Result
	fold conversation.Fold
	// closed is set once the agent's message in sum has ended, so that its next words replace it.
	closed bool
	// running has the run in progress of the root and of each child.
	running map[string]string
}

func accountFrom(before contracts.Thread, pickedUp bool) *account {
	c := &account{running: map[string]string{}}
	if pickedUp && before.Run != "" {
		c.running[""] = before.Run
	}
	for _, r := range before.Requests {
		c.fold.Add(contracts.Event{Child: r.Child, Data: &contracts.RequestRaised{Ask: r.Ask}})
	}
	return c
}

// see takes the next event. It counts only if it is ours, and not another message's.
func (c *account) see(e contracts.Event, ours bool) {
	item := c.fold.Add(e)
	if _, ended := e.Data.(*contracts.RunEnded); ended { // A run can cease to be ours, as when it gives a steer back.
		delete(c.running, e.Child)
	}
	if !ours {
		return
	}
	c.closed = c.closed || e.Child == "" && item.Draft != conversation.DraftGoesOn
	switch d := e.Data.(type) {
	case *contracts.AgentText:
		if e.Child == "" {
			c.hear(d.Text)
		}
	case *contracts.MessageDelivered, *contracts.RunContinued:
		c.running[e.Child], c.closed = e.Run, c.closed || e.Child == ""
	case *contracts.RequestSettled:
		if d.Outcome == contracts.RequestDenied {
			c.deny(e.Child, item.Part.(conversation.Request))
		}
	case *contracts.AgentUsage:
		// What is spent between runs, as by a subagent that outlasts its turn, is in no run's sum.
		spent := d.InputTokens+d.OutputTokens+d.CacheReadTokens+d.CacheWriteTokens+d.ThoughtTokens > 0 || d.Cost > 0
		c.sum.Usage.Partial = c.sum.Usage.Partial || spent && e.Run == "" && c.running[""] == ""
	case *contracts.RunEnded:
		c.end(e.Child, d)
	default:
	}
}

func (c *account) deny(child string, r conversation.Request) {
	if len(c.sum.Denials) == mostDenials {
		c.sum.MoreDenials++
		return
	}
	ask, settled := r.Ask, r.Settled
	if ask.Size() > mostDenialSize {
		ask.Action = ask.Abridge(mostDenialSize)
	}
	denied := denial{settled.Request, ask.Kind, child, ask.Action, settled.By, settled.Rule, settled.Reason}
	c.sum.Denials = append(c.sum.Denials, denied)
}

func (c *account) hear(piece string) {
	if c.closed {
		c.sum.Answer, c.sum.AnswerCut, c.closed = "", false, false
	}
	c.sum.Answer += piece
	if extra := len(c.sum.Answer) - mostAnswer; extra > 0 {
		c.sum.Answer, c.sum.AnswerCut = c.sum.Answer[extra:], true
	}
}

func (c *account) end(child string, end *contracts.RunEnded) {
	usage := contracts.Usage{Runs: 1}
	if end.Usage != nil {
		usage = *end.Usage
	}
	c.sum.Usage = c.sum.Usage.Plus(usage)
	if child != "" {
		return
	}
	var changes contracts.Changes // Nil is an empty folder, from which a later run starts.
	if end.Changes != nil {
		changes = *end.Changes
	}
	if c.sum.Changes != nil {
		changes.From = c.sum.Changes.From
	}
	c.sum.Changes = &changedFiles{Changes: changes}
}

// result returns what the events so far add up to.
func (c *account) result() Result {
	sum := c.sum
	sum.Answer = strings.ToValidUTF8(sum.Answer, "")
	sum.Usage.Partial = sum.Usage.Partial || len(c.running) > 0
	return sum
}

// completeResult adds what no event has. What cannot be had stays out, so that there is always a result.
func completeResult(ctx context.Context, t *session.Thread, r *Result) {
	asking, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	thread, err := t.Client.Get(asking, r.Thread)
	if err == nil {
		r.ThreadUsage = &thread.Usage
	}
	if r.Changes == nil {
		return
	}
	// A task in the same folder can outlast the root's last run.
	latest, err := t.Client.Changes(asking, r.Thread, contracts.ChangesQuery{})
	if err == nil && len(thread.Children) > 0 {
		latest.From = r.Changes.From
		r.Changes.Changes = latest
	}
	files, err := t.Client.Stat(ctx, r.Thread, r.Changes.Changes)
	if err != nil {
		t.Note("The result has no list of the changed files: %v", err)
		return
	}
	r.Changes.Files = append([]contracts.FileChange{}, files...)
}

// verdict is the exit for a message that is finished or blocked.
func verdict(t *session.Thread, p contracts.Progress) error {
	thread := t.Args()
	var failure *exit.Failure
	switch {
	case p.Stage == contracts.StageIdle, p.Result == contracts.RunCompleted:
		return nil
	case p.Stage == contracts.StageRemoved:
		return exit.Fail(exit.Stopped, "removed", "message %s was removed from the queue", p.Carrier())
	case p.Blocked == contracts.BlockQuarantined:
		waits := "message " + p.Carrier() + " is queued"
		if p.Stage == contracts.StagePaused {
			waits = "run " + p.Run + " has its answers"
		}
		return exit.Fail(exit.Held, "quarantined", "%s, but the thread is quarantined", waits).
			Try("%s says why. If its agent is surely dead, %s lifts that.",
				t.Suggest("show %s", thread), t.Suggest("recover %s", thread))
	case p.Blocked != "" && p.Stage == contracts.StagePaused:
		return exit.Fail(exit.Held, "held", "thread %s has its answers, but is held", t.Name).
			Try("%s lets it go on.", t.Suggest("run --thread %s TEXT", t.Name))
	case p.Blocked != "":
		failure = exit.Fail(exit.Held, "held",
			"the queue is held, so message %s has not run%s", p.Carrier(), because(p.Reason))
	case p.Result == contracts.RunRestarted:
		return exit.Fail(exit.Stopped, "restarted", "run %s was restarted by a later message", p.Run).
			Try("%s follows it.", t.Suggest("watch %s", thread))
	case p.Result == contracts.RunStopped:
		failure = exit.Fail(exit.Stopped, "stopped", "run %s was stopped%s", p.Run, because(p.Reason))
	case p.Overtaken:
		failure = exit.Fail(exit.RunFailed, "failed",
			"run %s met a usage limit, and a hold or another message has ended the wait for it", p.Run).
			Try("%s tells what has happened since.", t.Suggest("show %s", thread))
	case p.Cause == contracts.CauseUnsupported, p.Cause == contracts.CauseBarred:
		failure = exit.Fail(exit.Refused, string(p.Cause), "refused (%s): %s", p.Cause, p.Error)
	case p.Cause != "":
		failure = exit.Fail(exit.RunFailed, string(p.Result), "run %s %s (%s): %s", p.Run, p.Result, p.Cause, p.Error)
	default:
		failure = exit.Fail(exit.RunFailed, string(p.Result), "run %s %s: %s", p.Run, p.Result, p.Error)
	}
	failure.Cause = p.Cause
	switch {
	case p.Cause == contracts.CauseUnsupported: // The run's error says whether the message is still queued.
		return failure.Try("Give another --model, --effort or --plan.")
	case p.Unread, p.Blocked != "":
		return failure.Try("The message runs before your next one, or after %s. %s drops it.",
			t.Suggest("queue resume %s", thread), t.Suggest("queue remove %s %s", thread, p.Carrier()))
	}
	return failure
}

// quietVerdict is the exit of a command that has also waited for all that its message left going.
func quietVerdict(t *session.Thread, o contracts.Outcome) error {
	lost := "before what it ran in the background, so no one saw how that went: " + inOneLine(o.Unseen)
	switch err := verdict(t, o.Progress); {
	case err != nil:
		return err
	case o.Stop != nil:
		stopped := exit.Fail(exit.Stopped, "stopped", "thread %s was stopped%s", t.Name, because(o.StopReason))
		return cmp.Or[error](t.StopFailure(o.Stop), stopped)
	case o.LastWakeup != nil && o.LastWakeup.Result != contracts.RunCompleted:
		return verdict(t, *o.LastWakeup)
	case len(o.Unseen) > 0 && o.UnseenAfter == contracts.CloseRestart:
		return exit.Fail(exit.Stopped, "restarted", "a later message ended the agent's process %s", lost).
			Try("%s follows it.", t.Suggest("watch %s", t.Name))
	case len(o.Unseen) > 0:
		return exit.Fail(exit.RunFailed, "failed", "the agent's process ended %s", lost).
			Try("%s says why.", t.Suggest("events %s", t.Name))
	case o.BlockedWakeup != nil:
		return verdict(t, *o.BlockedWakeup)
	}
	return nil
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

func inOneLine(commands []string) string {
	return screen.Line(contracts.Abridge(strings.Join(commands, "; "), contracts.MaxReason))
}
