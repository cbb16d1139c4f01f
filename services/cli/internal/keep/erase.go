package keep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

const (
	// erasureTime is how long delete and redact wait for the servers to overwrite a thread's texts.
	erasureTime = 10 * time.Minute
	// shortestSought keeps a slip of the finger from erasing most of a thread.
	shortestSought = 4
)

// redaction is one `belay redact`.
type redaction struct {
	*session.Thread
	events    []uint
	text, yes bool
}

func redactCommand(t *session.Thread) *cobra.Command {
	r := &redaction{Thread: t}
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "redact THREAD (MESSAGE | --event SEQ | --text)",
		Short: "Erase a message, an output or a secret from a thread for good, and keep the thread",
		Long: `Erase a message, a reply, a call or a call's output for good, and keep the thread.
--event takes the seq of any of its events, as "belay events" prints them.

An agent often repeats a secret. --text reads one from stdin, and erases everything in the
thread that has it. The secret is not sent anywhere.

The thread must have no work. Its agent starts anew, with what is left of the conversation.
Its dead letters go too. The workspace, its checkpoints, forks and backups stay as they are.`,
		Example:           "  belay redact fix --event 14\n  printenv API_KEY | belay redact fix --text --yes",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
		PreRunE:           r.check,
	}, r.run)
	cmd.Flags().UintSliceVar(&r.events, "event", nil, "erase what the event with this `seq` is a part of")
	cmd.Flags().Lookup("event").DefValue = "0" // So that the help shows no default.
	cmd.Flags().BoolVar(&r.text, "text", false, "erase all that has the text on stdin")
	cmd.Flags().BoolVarP(&r.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (r *redaction) check(_ *cobra.Command, args []string) error {
	switch {
	case len(args) == 1 && len(r.events) == 0 && !r.text:
		return exit.Usagef("nothing to erase is given").Try("Give a message's id, --event or --text.")
	case len(args) > 1 && r.text:
		return exit.Usagef("--text takes no argument, which other users of this machine could see").
			Try("Pipe the text in, or type it when you are asked.")
	case len(args) > 1 && len(r.events) > 0:
		return exit.Usagef("both a message and --event are given").Try("Give one of them. Several seqs go as --event 31,36.")
	}
	return nil
}

func (r *redaction) run(ctx context.Context, args []string) (err error) {
	var cmd contracts.Redact
	for _, seq := range r.events {
		cmd.Events = append(cmd.Events, uint64(seq))
	}
	switch {
	case len(args) > 1:
		cmd.Message = args[1]
		err = r.requireMessage(ctx, cmd.Message)
	case r.text:
		err = r.addMatches(ctx, &cmd)
	}
	if err != nil {
		return err
	}
	if err := consent(ctx, r.Thread, r.yes, "Erase that from "+r.Name+", for good?", ""); err != nil {
		return err
	}
	receipt, err := r.Do(ctx, &cmd)
	if err != nil {
		return err
	}
	var redacted *contracts.ThreadRedacted
	err = awaitErasure(ctx, r.Thread, func(ctx context.Context) (id string, err error) {
		redacted, err = r.Client.AwaitRedaction(ctx, r.Name, receipt)
		if err != nil {
			return "", err
		}
		return redacted.ID, nil
	})
	if err != nil {
		return err
	}
	if r.JSON {
		return r.WriteJSON(struct {
			contracts.Receipt
			Redacted *contracts.ThreadRedacted `json:"redacted"`
		}{receipt, redacted})
	}
	r.Out.Println(screen.Plain, "redacted "+r.Name+": "+wording.Events(redacted.Events))
	if !r.text {
		r.Note("A reply or a call that repeats the text still has it. --text finds those.")
	}
	return nil
}

// requireMessage looks for the id here, as it may be the secret itself, which a refusal would store.
func (r *redaction) requireMessage(ctx context.Context, id string) error {
	for e, err := range r.History(ctx, 0) {
		if queued, ok := e.Data.(*contracts.MessageQueued); err != nil || ok && queued.ID == id {
			return err
		}
	}
	return contracts.Refuse(contracts.CodeNotFound,
		"thread %s has no message with that id: `belay events` has the ids, and --text finds a text", r.Name)
}

// addMatches reads the text to erase, and adds a seq of each thing that has it.
func (r *redaction) addMatches(ctx context.Context, cmd *contracts.Redact) error {
	text, err := r.readText(ctx)
	if err != nil {
		return err
	}
	text = strings.TrimSpace(text)
	if len(text) < shortestSought {
		return exit.Usagef("the text to erase has fewer than %d characters", shortestSought).
			Try("Give it on stdin, or name a message or an event.")
	}
	found, err := redact.Find(r.History(ctx, 0), text, func(object string) ([]byte, error) {
		stored, err := r.Client.Open(ctx, object)
		if exit.RefusedAs(err, contracts.CodeNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer stored.Close()
		return io.ReadAll(stored)
	})
	if err == nil && len(found) == 0 {
		return contracts.Refuse(contracts.CodeNotFound,
			"no message, reply, call or output of thread %s has that text: check its spelling and its case", r.Name)
	}
	for _, e := range found {
		cmd.Events = append(cmd.Events, e.Seq)
		r.Note("It is in event %d, %s.", e.Seq, e.Type)
	}
	return err
}

func (r *redaction) readText(ctx context.Context) (string, error) {
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return input.Text(ctx, r, "-")
	}
	// In raw mode Ctrl-C ends the reading, and so cannot leave the terminal without its echo.
	before, err := term.MakeRaw(stdin)
	if err != nil {
		return "", err
	}
	defer term.Restore(stdin, before) //nolint:errcheck // Nothing else could mend the terminal.
	text, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stderr}, "").ReadPassword("The text to erase (it is not shown): ")
	if errors.Is(err, io.EOF) {
		return "", exit.Fail(exit.Interrupted, "declined", "nothing was erased")
	}
	return text, err
}

// consent asks before something is erased, unless yes is set.
func consent(ctx context.Context, t *session.Thread, yes bool, question, instead string) error {
	if yes {
		return nil
	}
	person := input.OpenAnswers(false, t.Err.Terminal)
	if !person.Typed {
		return exit.Usagef("there is no terminal to ask at, and this cannot be undone").Try("Give --yes%s.", instead)
	}
	return person.Confirm(ctx, t.Err, question, "nothing was erased")
}

// awaitErasure waits for what follows an accepted delete or redact: for dispatch, the nodes that
// are alive and projection. inStore waits for dispatch, and returns the name of the nodes' work item.
func awaitErasure(ctx context.Context, t *session.Thread, inStore func(context.Context) (string, error)) error {
	ctx, cancel := awake.WithTimeout(ctx, erasureTime)
	defer cancel()
	_, err := session.Await(ctx, t, "its texts to be overwritten", func(ctx context.Context) (string, error) {
		item, err := inStore(ctx)
		if err != nil {
			return "", err
		}
		return item, awaitWorkItems(ctx, t, item)
	})
	if err != nil {
		return exit.Explain(err).Try("The command stands, but its erasure is not known to be complete. " +
			"That goes on while Belay runs: dispatch's log says what holds it up.")
	}
	// Projection answers once it has caught up. One that is down erases its rows when it is back.
	_, _ = t.Client.Threads(ctx, contracts.ThreadsQuery{ListQuery: contracts.ListQuery{Limit: 1}})
	return nil
}

// awaitWorkItems waits until dispatch and the live nodes have done the work items of an erasure.
func awaitWorkItems(ctx context.Context, t *session.Thread, item string) error {
	b, ref := t.Bus(), contracts.Ref{Project: t.Project, Thread: t.Name}
	if err := b.AwaitNone(ctx, contracts.StreamRuns, wire.ErasureSubject(ref)); err != nil {
		return err
	}
	// A delete's items are in place before its receipt. A redaction's follow from a stored
	// tick, which leaves the inbox only after them.
	if err := b.AwaitNone(ctx, contracts.StreamInbox, bus.FamilyInbox(ref, wire.FromSweep)); err != nil {
		return err
	}
	gone, err := awaitNodes(ctx, t, item)
	for _, node := range gone {
		t.Note("Node %s is gone, and keeps its files of the thread until it is back.", node)
	}
	return err
}

func deleteCommand(t *session.Thread) *cobra.Command {
	var (
		yes    bool
		remove contracts.Delete
	)
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "delete THREAD",
		Short: "Erase a thread for good: its history, its checkpoints and its checkout",
		Long: `Erase a thread and its children for good: their history, attachments, checkpoints
and checkouts. Who decided what, and what was spent, stay in the audit and the usage,
without any text. A folder that was given with --dir is left alone, and so are forks.
The name cannot be used again.`,
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
	}, func(ctx context.Context, _ []string) error {
		state, err := t.Get(ctx)
		if (state.Run != "" || state.Working > 0) && !remove.Stop { // That spares a question whose answer would be refused.
			return exit.Fail(exit.Refused, string(contracts.CodeBusy), "thread %s is at work", t.Name).
				Try("Wait for it, or give --stop to end that work.")
		}
		if err == nil {
			question := fmt.Sprintf("Delete %s, with its history and its checkpoints, for good?", t.Name)
			err = consent(ctx, t, yes, question, ", or use "+t.Suggest("archive %s", t.Name))
		}
		if err != nil && !exit.RefusedAs(err, contracts.CodeDeleted) { // A retry still gets its receipt.
			return err
		}
		receipt, err := t.Do(ctx, &remove)
		if err == nil {
			err = awaitDeleted(ctx, t, &remove, receipt)
		}
		if err == nil {
			err = awaitErasure(ctx, t, func(context.Context) (string, error) { return everyItem, nil })
		}
		if err != nil {
			return err
		}
		return t.Say(receipt, "deleted %s", t.Name)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&remove.Stop, "stop", false, "stop the thread first, if it is at work")
	return cmd
}

// awaitDeleted waits while Belay ends the thread's agents, if it has any.
func awaitDeleted(ctx context.Context, t *session.Thread, remove *contracts.Delete, receipt contracts.Receipt) error {
	lost, err := session.Await(ctx, t, "the agent's processes to end", func(ctx context.Context) (string, error) {
		for e, err := range t.Client.Watch(ctx, t.Name, receipt.Seq-1) {
			if lost, ok := e.Data.(*contracts.ThreadQuarantined); ok {
				return lost.Detail, nil
			}
			if _, deleted := e.Data.(*contracts.ThreadDeleted); deleted || err != nil {
				return "", err
			}
		}
		return "", ctx.Err()
	})
	switch {
	case err != nil && !exit.RefusedAs(err, contracts.CodeDeleted):
		return exit.Explain(err).Try("The delete stands. To wait for it, repeat it with --id %s.", receipt.ID)
	case lost != "":
		t.Note("The delete stands, and is carried out once the agent is known to be dead.")
		return t.StopFailure(&contracts.StopSettled{Outcome: contracts.StopFailed, Detail: lost})
	}
	// The tombstone can be seen before the work items of its erasure are stored. A receipt comes
	// after them. It is a refusal if another delete was accepted first.
	if _, err := t.Issue(ctx, remove); !exit.RefusedAs(err, contracts.CodeDeleted) {
		return err
	}
	return nil
}
