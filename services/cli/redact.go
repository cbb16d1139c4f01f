package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// shortestSought keeps a slip of the finger from erasing most of a thread.
const shortestSought = 4

// redaction is a redact command line.
type redaction struct {
	*app
	events    []uint
	text, yes bool
}

func (a *app) redact() *cobra.Command {
	r := &redaction{app: a}
	cmd := a.onFolders(&cobra.Command{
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
		ValidArgsFunction: a.complete(a.anyThreadNames),
		PreRunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 1 && len(r.events) == 0 && !r.text:
				return usage("nothing to erase is given").try("Give a message's id, --event or --text.")
			case len(args) > 1 && r.text:
				return usage("--text takes no argument, which other users of this machine could see").try("Pipe the text in, or type it when you are asked.")
			case len(args) > 1 && len(r.events) > 0:
				return usage("both a message and --event are given").try("Give one of them. Several seqs go as --event 31,36.")
			}
			return nil
		},
	}, r.run)
	cmd.Flags().UintSliceVar(&r.events, "event", nil, "erase what the event with this `seq` is a part of")
	cmd.Flags().Lookup("event").DefValue = "0" // So that the help shows no default.
	cmd.Flags().BoolVar(&r.text, "text", false, "erase all that has the text on stdin")
	cmd.Flags().BoolVarP(&r.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (r *redaction) run(ctx context.Context, args []string) error {
	thread, command := args[0], &contracts.Redact{Message: strings.Join(args[1:], "")}
	for _, seq := range r.events {
		command.Events = append(command.Events, uint64(seq))
	}
	if len(args) > 1 {
		if err := r.requireMessage(ctx, thread, command.Message); err != nil {
			return err
		}
	}
	if r.text {
		found, err := r.find(ctx, thread)
		if err != nil {
			return err
		}
		command.Events = append(command.Events, found...)
	}
	if err := r.consent(ctx, r.yes, fmt.Sprintf("Erase that from %s, for good?", thread), ""); err != nil {
		return err
	}
	receipt, err := r.do(ctx, thread, command)
	if err != nil {
		return err
	}
	result := struct {
		contracts.Receipt
		Redacted *contracts.ThreadRedacted `json:"redacted"`
	}{Receipt: receipt}
	err = r.awaitErasure(ctx, thread, func(ctx context.Context) (id string, err error) {
		if result.Redacted, err = r.client.AwaitRedaction(ctx, thread, receipt); err != nil {
			return "", err
		}
		return result.Redacted.ID, nil
	})
	if err != nil {
		return err
	}
	return r.print(result, func() error {
		r.out.Println(screen.Plain, "redacted "+thread+": "+wording.Events(result.Redacted.Events))
		if !r.text {
			r.note("A reply or a call that repeats the text still has it. --text finds those.")
		}
		return nil
	})
}

// requireMessage looks for the id here, as it may be the secret itself, which a refusal would store.
func (r *redaction) requireMessage(ctx context.Context, thread, id string) error {
	for e, err := range r.history(ctx, thread, 0) {
		if queued, ok := e.Data.(*contracts.MessageQueued); err != nil || ok && queued.ID == id {
			return err
		}
	}
	return contracts.Refuse(contracts.CodeNotFound, "thread %s has no message with that id: `belay events` has the ids, and --text finds a text", thread)
}

// find returns a seq of each thing that has the text.
func (r *redaction) find(ctx context.Context, thread string) (seqs []uint64, err error) {
	text, err := r.readText(ctx)
	if err != nil {
		return nil, err
	}
	if text = strings.TrimSpace(text); len(text) < shortestSought {
		return nil, usage("the text to erase has fewer than %d characters", shortestSought).try("Give it on stdin, or name a message or an event.")
	}
	found, err := redact.Find(r.history(ctx, thread, 0), text, func(object string) ([]byte, error) {
		stored, err := r.client.Open(ctx, object)
		if errors.Is(err, blob.ErrNotFound) || refusedAs(err, contracts.CodeNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer stored.Close()
		return io.ReadAll(stored)
	})
	if err == nil && len(found) == 0 {
		err = contracts.Refuse(contracts.CodeNotFound, "no message, reply, call or output of thread %s has that text: check its spelling and its case", thread)
	}
	for _, e := range found {
		seqs = append(seqs, e.Seq)
		r.note("It is in event %d, %s.", e.Seq, e.Type)
	}
	return seqs, err
}

func (r *redaction) readText(ctx context.Context) (string, error) {
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return r.textOf(ctx, []string{"-"})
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
		return "", fail(exitInterrupted, "declined", "nothing was erased")
	}
	return text, err
}
