package session

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"os"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/conversation"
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
	receipt, err := t.Issue(ctx, cmd)
	if receipt.Status == contracts.Refused && t.JSON {
		_ = t.WriteJSON(receipt)
	}
	return receipt, err
}

// Issue sends any command in the user's name, and waits for its receipt. It prints nothing.
func (t *Thread) Issue(ctx context.Context, cmd contracts.Command) (contracts.Receipt, error) {
	if t.Timeout <= 0 {
		return contracts.Receipt{}, exit.Usagef("--timeout is %s: give a time such as 10s", t.Timeout)
	}
	timed, cancel := awake.WithTimeout(ctx, t.Timeout)
	defer cancel()
	head := cmd.Head()
	head.Actor, head.Origin = t.Actor, t.Origin
	receipt, err := t.send(timed, cmd)
	if errors.Is(err, client.ErrUndecided) {
		err = exit.NoReceipt(receipt.ID).
			Try("It takes effect when dispatch runs. To get its receipt, repeat it with --id %s.", receipt.ID)
	}
	if err == nil || exit.IsRefusal(err) || !errors.Is(timed.Err(), context.DeadlineExceeded) {
		return receipt, err
	}
	if errors.Is(err, context.Canceled) { // That is how the contexts made from timed end.
		err = exit.Unreachablef("NATS did not answer in %s, so command %s may not have been stored", t.Timeout, head.ID).
			Try("Repeat it with --id %s.", head.ID)
	}
	return receipt, t.withStoreTrouble(ctx, err)
}

// send sends a command, unless it could set a thread to work under a configuration
// that was named only for another. A fork keeps the configuration of its source.
func (t *Thread) send(ctx context.Context, cmd contracts.Command) (receipt contracts.Receipt, err error) {
	switch c := cmd.(type) {
	case *contracts.Send, *contracts.Promote, *contracts.Answer, *contracts.Resume, *contracts.Schedule,
		*contracts.Recover:
		err = t.KeepConfig(ctx)
	case *contracts.Fork:
		if c.Text != "" {
			err = t.Named(c.From).KeepConfig(ctx)
		}
	default:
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
	folder, now := t.Local.Folder(), t.Local.Config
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
	file, err := t.Local.Folder().RanUnder(t.Project, source)
	if err != nil {
		return err
	}
	return t.Local.Folder().RunsUnder(t.Project, t.Name, file)
}
