package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// Thread is the thread that a command line names, and the flags that say how to send to it.
// Each subcommand has its own.
type Thread struct {
	*Session
	// Child is empty unless --child puts one of the thread's children in its place.
	Name, Child string

	// These are --id, --actor, --origin and --timeout.
	CommandID, Actor string
	Origin           contracts.Origin
	Timeout          time.Duration
	// StartsNoRun spares the subcommand the check that the thread keeps its configuration.
	StartsNoRun bool
}

// Thread returns a handle for a subcommand's arguments and flags to fill in.
func (s *Session) Thread() *Thread { return &Thread{Session: s} }

// Named returns a handle with the same flags, for another thread.
func (t *Thread) Named(name string) *Thread {
	other := *t
	other.Name = name
	return &other
}

// NewName makes up a name for a thread. A retry with --id must reach the thread that the first try made.
func (t *Thread) NewName() string {
	if contracts.CheckName("thread", t.CommandID) == nil {
		return t.CommandID
	}
	return client.NewID()
}

// Args returns the arguments that name the thread in a suggested command, --child included.
func (t *Thread) Args() string {
	if t.Child == "" {
		return t.Name
	}
	return t.Name + " --child " + t.Child
}

// Get returns the state of the thread, or of the child that --child names.
func (t *Thread) Get(ctx context.Context) (contracts.Thread, error) {
	return t.Client.GetChild(ctx, t.Name, t.Child)
}

// History yields the events that the thread and its children have so far.
func (t *Thread) History(ctx context.Context, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		for {
			page, err := t.Client.Events(ctx, t.Name, contracts.EventsQuery{After: after})
			if err != nil {
				yield(contracts.Event{}, err)
				return
			}
			for _, e := range page.Events {
				after = e.Seq
				if !yield(e, nil) {
					return
				}
			}
			if after >= page.Seq {
				return
			}
		}
	}
}

// HistoryOf yields a stretch of History that has the events of a command. That is all since the
// state before it, unless the command was a retry, whose events may be of any age.
func (t *Thread) HistoryOf(ctx context.Context, r contracts.Receipt, before uint64) iter.Seq2[contracts.Event, error] {
	if r.Seq <= before {
		before = 0
	}
	return t.History(ctx, before)
}

// Live yields the events as they come. Nothing follows a tombstone, so it
// ends there with the error that a query would get.
func (t *Thread) Live(ctx context.Context, after uint64) iter.Seq2[contracts.Event, error] {
	events := t.Client.Watch(ctx, t.Name, after)
	return func(yield func(contracts.Event, error) bool) {
		for e, err := range events {
			if !yield(e, err) {
				return
			}
			if _, deleted := e.Data.(*contracts.ThreadDeleted); deleted {
				yield(contracts.Event{}, contracts.Refuse(contracts.CodeDeleted, "thread %s was deleted", t.Name))
				return
			}
		}
	}
}

// Subtree picks the events of one thread and of all under it.
type Subtree struct {
	top  string
	Cast conversation.Children
}

// SubtreeOf starts from the state of a thread, or of a child.
func SubtreeOf(t contracts.Thread) Subtree {
	return Subtree{t.Child, conversation.ChildrenOf(t.Children)}
}

// Takes reports whether an event is from the subtree. It must see every event, since any may add a child.
func (s Subtree) Takes(e contracts.Event) bool {
	s.Cast.See(e)
	return s.Has(e.Child)
}

// Has reports whether a child is in the subtree. The root's id is empty.
func (s Subtree) Has(child string) bool { return s.Cast.Within(child, s.top) }

// DoAndSay is Do, and then says in a line that the command was accepted.
func (t *Thread) DoAndSay(ctx context.Context, cmd contracts.Command, format string, args ...any) error {
	receipt, err := t.Do(ctx, cmd)
	if err != nil {
		return err
	}
	return t.Say(receipt, format, args...)
}

// Do sends the command that the user asked for, which is the one that --id and --child are about.
// With --json, the receipt of a refusal is a result like any other.
func (t *Thread) Do(ctx context.Context, cmd contracts.Command) (contracts.Receipt, error) {
	cmd.Head().ID, cmd.Head().Child = t.CommandID, t.Child
	receipt, err := t.issue(ctx, cmd, func(id string) string {
		return "To get its receipt, repeat it with --id " + id + "."
	})
	if receipt.Status == contracts.Refused && t.JSON {
		_ = t.WriteJSON(receipt)
	}
	return receipt, err
}

// Issue sends a further command in the user's name, such as an answer during `belay run`. It prints
// nothing. Its id is not the subcommand's: given as --id, it would have the message sent again.
func (t *Thread) Issue(ctx context.Context, cmd contracts.Command) (contracts.Receipt, error) {
	return t.issue(ctx, cmd, func(string) string {
		return t.Suggest("show %s", t.Name) + " tells whether the " + string(cmd.Verb()) + " took effect."
	})
}

// issue waits for a command's receipt. Advice says what to do if none comes.
func (t *Thread) issue(
	ctx context.Context, cmd contracts.Command, advice func(id string) string,
) (contracts.Receipt, error) {
	if t.Timeout <= 0 {
		return contracts.Receipt{}, exit.Usagef("--timeout is %s: give a time such as 10s", t.Timeout)
	}
	timed, cancel := awake.WithTimeout(ctx, t.Timeout)
	defer cancel()
	head := cmd.Head()
	head.Actor, head.Origin = t.Actor, t.Origin
	receipt, err := t.send(timed, cmd)
	if errors.Is(err, client.ErrUndecided) {
		err = exit.NoReceipt(receipt.ID).Try("It takes effect when dispatch runs. %s", advice(receipt.ID))
	}
	if err == nil || exit.IsRefusal(err) || !errors.Is(timed.Err(), context.DeadlineExceeded) {
		return receipt, err
	}
	if errors.Is(err, context.Canceled) { // That is how the contexts made from timed end.
		err = exit.Unreachablef("NATS did not answer in %s, so command %s may not have been stored", t.Timeout, head.ID).
			Try("%s", advice(head.ID))
	}
	return receipt, t.withStoreTrouble(ctx, err)
}

// send sends a command, unless it could set a thread to work under a configuration
// that was named only for another. A fork keeps the configuration of its source.
func (t *Thread) send(ctx context.Context, cmd contracts.Command) (receipt contracts.Receipt, err error) {
	switch c := cmd.(type) {
	case *contracts.Stop, *contracts.Remove, *contracts.Edit, *contracts.Rewind, *contracts.Save, *contracts.Archive,
		*contracts.Delete, *contracts.Redact: // They start no run.
	case *contracts.Fork:
		if c.Text != "" {
			err = t.Named(c.From).KeepConfig(ctx)
		}
	default:
		if !t.StartsNoRun {
			err = t.KeepConfig(ctx)
		}
	}
	if err != nil {
		return receipt, err
	}
	receipt, err = t.Client.Do(client.WithTraceparent(ctx, os.Getenv("TRACEPARENT")), t.Name, cmd)
	// After a refusal, the name may be another thread's.
	if fork, ok := cmd.(*contracts.Fork); ok && !exit.IsRefusal(err) {
		err = cmp.Or(err, t.inheritConfig(fork.From))
	}
	return receipt, err
}

// KeepConfig records that the thread runs under the configuration of a Belay that was started
// on demand. It refuses if the thread last had another, and this command names none.
//
// The Belay on your machine takes the first of these files, and so do `policy check` and `agents`, and unless
// `NATS_URL` or credentials are set, `doctor` and `admin init`:
//
//   - The one that `--config` names. For `run`, that is an error if Belay is already running without it.
//   - The one that the data folder last ran with. If it is gone, emptied or broken, nothing starts until you mend
//     it, name another, or run `belay config forget`. The content of a pipe is kept in the folder.
//   - `$XDG_CONFIG_HOME/belay/config.yaml`, by default under `~/.config`. The working folder is never searched, as
//     agents write there.
//
// The folder records which file each thread last ran under, and a fork inherits its source's. A command that could
// set a thread to work under another exits 2, until `belay run --thread T --config FILE TEXT` names one for it.
// `belay up` and `belay config forget` choose for all threads.
func (t *Thread) KeepConfig(ctx context.Context) error {
	if !t.OnDemand() {
		return nil
	}
	folder, now := t.Local.Folder, t.Local.Config
	last, err := folder.RanUnder(t.Project, t.Name)
	if err != nil || last == now {
		return err
	}
	// The user's own file takes the place of the defaults for every thread.
	if chosen := t.namedConfig || last == "" && now == local.UserFile(); !chosen {
		switch _, err := t.Client.Get(ctx, t.Name); {
		case err == nil:
			last, now = cmp.Or(last, "the defaults"), cmp.Or(now, "the defaults")
			return exit.Usagef("thread %s last ran under %s, and this Belay has %s", t.Name, last, now).
				Try("Name the file that it is to have: %s, or `belay up --config FILE` for all threads.",
					t.Suggest("run --thread %s --config FILE TEXT", t.Name))
		case !exit.RefusedAs(err, contracts.CodeNotFound):
			return err
		}
	}
	return folder.RunsUnder(t.Project, t.Name, now)
}

func (t *Thread) inheritConfig(source string) error {
	if !t.OnDemand() {
		return nil
	}
	file, err := t.Local.Folder.RanUnder(t.Project, source)
	if err != nil {
		return err
	}
	return t.Local.Folder.RunsUnder(t.Project, t.Name, file)
}

const (
	// checkEvery is how often a command that waits asks whether Belay can get on.
	checkEvery = 5 * time.Second
	// stallLimit is longer than a failover, or a restart of a server.
	stallLimit = 20 * time.Second
)

// StallDetector tells a wait for work that takes its time from one that cannot end, because the
// store takes no writes or Belay does not answer. No event could tell of either.
type StallDetector struct {
	client *client.Client
	thread string
	// since is when the present stall was first seen, and reason what it is.
	since, checked time.Time
	reason         string
}

// NewStallDetector is for a wait on a thread that begins now.
func NewStallDetector(c *client.Client, thread string) *StallDetector {
	return &StallDetector{client: c, thread: thread, checked: time.Now()}
}

// Check returns a remark if a stall has begun. It asks nothing before checkEvery has passed.
func (s *StallDetector) Check(ctx context.Context) (remark string) {
	if time.Since(s.checked) < checkEvery {
		return ""
	}
	s.checked = time.Now()
	known := s.reason != ""
	s.reason = s.find(ctx)
	if known || s.reason == "" || ctx.Err() != nil {
		return ""
	}
	s.since = s.checked
	return fmt.Sprintf("Waiting, as %s.", s.reason)
}

func (s *StallDetector) find(ctx context.Context) string {
	health, err := bus.AskHealth(ctx, s.client.Conn())
	if err != nil { // That alone is no stall: an older dispatch, or older credentials, get no answer either.
		if _, err := s.client.Get(ctx, s.thread); errors.Is(err, client.ErrUnavailable) {
			return "NATS or dispatch does not answer: check that both run"
		}
	} else if err := health.Err(); err != nil {
		return err.Error()
	}
	return ""
}

// Await calls wait, for something that a node is doing for a thread. That has its own
// limits there, so this gives up only on a stall. It says what it waits for, if that takes long.
func Await[T any](ctx context.Context, t *Thread, what string, wait func(context.Context) (T, error)) (T, error) {
	ctx, end := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer end(nil)
	watching.Go(func() {
		s := NewStallDetector(t.Client, t.Name)
		for n := 1; retry.Pause(ctx, checkEvery) == nil; n++ {
			t.Remark(s.Check(ctx))
			switch {
			case s.reason != "" && time.Since(s.since) >= stallLimit-checkEvery:
				end(exit.Unreachablef("gave up waiting for %s, as %s", what, s.reason))
			case s.reason == "" && n == 3:
				t.Note("Waiting for %s.", what)
			}
		}
	})
	result, err := wait(ctx)
	if stalled, ok := errors.AsType[*exit.Failure](context.Cause(ctx)); ok && err != nil {
		err = stalled
	}
	return result, err
}

// AwaitStop waits for the outcome of a Stop that was accepted.
func (t *Thread) AwaitStop(ctx context.Context, receipt contracts.Receipt) (*contracts.StopSettled, error) {
	wait := func(ctx context.Context) (*contracts.StopSettled, error) {
		return t.Client.AwaitStop(ctx, t.Name, receipt)
	}
	settled, err := Await(ctx, t, "the agent's processes to end", wait)
	if err != nil {
		return nil, exit.Explain(err).
			Try("The Stop stands. To wait for its outcome: %s", t.Suggest("stop %s --id %s", t.Args(), receipt.ID))
	}
	return settled, nil
}

// StopFailure returns an error if a Stop could not show that the agent is dead.
func (t *Thread) StopFailure(settled *contracts.StopSettled) error {
	if settled.Outcome != contracts.StopFailed {
		return nil
	}
	return exit.Fail(exit.StopFailed, "stop_failed",
		"the agent may still be alive, so the thread is quarantined: %s", settled.Detail).
		Try("Bring its node back, or make sure that the agent is dead and run %s. "+
			"If it is a child's, as %s tells, name that with --child.",
			t.Suggest("recover %s", t.Args()), t.Suggest("show %s", t.Name))
}

// withStoreTrouble adds what is wrong with the store, if anything, to the error of a command
// that met silence. A stream that cannot write gives no answer.
func (s *Session) withStoreTrouble(ctx context.Context, err error) error {
	health, unanswered := bus.AskHealth(ctx, s.Client.Conn())
	if unanswered != nil || health.Err() == nil {
		return err
	}
	f := exit.Explain(err)
	f.Detail += "; " + health.Err().Error()
	return f
}
