package follow

import (
	"cmp"
	"context"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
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
	sum Result
	// words are the agent's latest, and closed is set once a call or another run has followed them.
	words  contracts.Words
	closed bool
	// asks are the open requests.
	asks map[string]contracts.Ask
	// running has the run in progress of the root and of each child.
	running map[string]string
}

func accountFrom(before contracts.Thread, pickedUp bool) *account {
	c := &account{asks: map[string]contracts.Ask{}, running: map[string]string{}}
	if pickedUp && before.Run != "" {
		c.running[""] = before.Run
	}
	for _, r := range before.Requests {
		c.asks[r.ID] = r.Ask
	}
	return c
}

// see takes the next event. It counts only if it is ours, and not another message's.
func (c *account) see(e contracts.Event, ours bool) {
	switch d := e.Data.(type) {
	case *contracts.RequestRaised:
		c.asks[d.ID] = d.Ask
	case *contracts.RequestSettled:
		if ours && d.Outcome == contracts.RequestDenied {
			c.deny(e.Child, d)
		}
		delete(c.asks, d.Request)
	case *contracts.RunEnded: // A run can cease to be ours, as when it gives a steer back.
		delete(c.running, e.Child)
	default:
	}
	if !ours {
		return
	}
	switch d := e.Data.(type) {
	case *contracts.AgentText:
		if e.Child == "" {
			c.hear(d)
		}
	case *contracts.MessageDelivered, *contracts.RunContinued:
		c.running[e.Child], c.closed = e.Run, c.closed || e.Child == ""
	case *contracts.ToolStarted:
		c.closed = c.closed || e.Child == ""
	case *contracts.AgentUsage:
		// What is spent between runs, as by a subagent that outlasts its turn, is in no run's sum.
		spent := d.InputTokens+d.OutputTokens+d.CacheReadTokens+d.CacheWriteTokens+d.ThoughtTokens > 0 || d.Cost > 0
		c.sum.Usage.Partial = c.sum.Usage.Partial || spent && e.Run == "" && c.running[""] == ""
	case *contracts.RunEnded:
		c.end(e.Child, d)
	default:
	}
}

func (c *account) deny(child string, settled *contracts.RequestSettled) {
	if len(c.sum.Denials) == mostDenials {
		c.sum.MoreDenials++
		return
	}
	ask := c.asks[settled.Request]
	if ask.Size() > mostDenialSize {
		ask.Action = ask.Abridge(mostDenialSize)
	}
	denied := denial{settled.Request, ask.Kind, child, ask.Action, settled.By, settled.Rule, settled.Reason}
	c.sum.Denials = append(c.sum.Denials, denied)
}

func (c *account) hear(piece *contracts.AgentText) {
	if c.closed || piece.Begins || piece.Replaces {
		c.sum.AnswerCut = false
	}
	if c.closed {
		c.words, c.closed = contracts.Words{}, false
	}
	said := c.words.With(piece).Current
	if extra := len(said) - mostAnswer; extra > 0 {
		said, c.sum.AnswerCut = said[extra:], true
	}
	c.words = contracts.Words{Current: said}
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
	sum.Answer = strings.ToValidUTF8(c.words.Current, "")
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
	files := []contracts.FileChange{}
	if !r.Changes.Empty() {
		listed, err := t.Client.Stat(ctx, r.Thread, r.Changes.Changes)
		if err != nil {
			t.Note("The result has no list of the changed files: %v", err)
			return
		}
		files = append(files, listed...)
	}
	r.Changes.Files = files
}
