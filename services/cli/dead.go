package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

const commandPrefix = "belay.cmd."

// deadLetter is an input that dispatch could not decide.
type deadLetter struct {
	Number  uint64    `json:"number"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
	Body    string    `json:"body"`
}

func (a *app) dead() *cobra.Command {
	return parent("dead", "List and replay the input that could not be decided", a.deadList(), a.deadReplay())
}

func (a *app) deadList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the dead letters of all projects, oldest first",
		Long:  "List the dead letters of all projects, oldest first. --json gives the whole bodies.",
		Args:  cobra.NoArgs,
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, _ []string) error {
			letters, rows := []deadLetter{}, [][]string{{"NUMBER", "TIME", "SUBJECT", "REASON", "BODY"}}
			for after := uint64(0); ; {
				stored, err := b.Next(ctx, contracts.StreamDead, ">", after)
				if err != nil {
					return err
				}
				if stored == nil {
					return a.table(map[string]any{"letters": letters}, rows, "There are no dead letters.")
				}
				l := deadLetter{stored.Sequence, stored.Time, stored.Header.Get(contracts.HeaderSubject), stored.Header.Get(contracts.HeaderReason), asText(stored.Data)}
				after, letters = l.Number, append(letters, l)
				rows = append(rows, []string{fmt.Sprint(l.Number), l.Time.Local().Format(time.DateTime), l.Subject, l.Reason, contracts.Abridge(l.Body, 80)})
			}
		}),
	}
}

// asText turns MessagePack into JSON, and spells out other bytes that are no text.
func asText(body []byte) string {
	if utf8.Valid(body) {
		return string(body)
	}
	var value contracts.Value
	if contracts.Unmarshal(body, &value) == nil {
		return string(value)
	}
	return strconv.Quote(string(body))
}

func (a *app) deadReplay() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "replay NUMBER",
		Short: "Send a dead command again, and remove its letter",
		Long: `Send a client's command again, to its own subject or a corrected one. The letter is
removed once the command is accepted. It keeps its id, so a repeat takes effect once.`,
		Example: "  belay admin dead replay 7 --to belay.cmd.web.fix-tests.send",
		Args:    cobra.ExactArgs(1),
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, args []string) error {
			number, err := strconv.ParseUint(args[0], 10, 64)
			if err != nil || number == 0 {
				return usage("%q is no letter's number", args[0]).try("`belay admin dead list` has them.")
			}
			return a.replay(ctx, b, number, to)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "the corrected `subject`: belay.cmd.PROJECT.THREAD.VERB")
	cmd.Flags().DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait for the command to be decided")
	return cmd
}

func (a *app) replay(ctx context.Context, b *bus.Bus, number uint64, to string) error {
	letters, err := b.JS.Stream(ctx, contracts.StreamDead)
	if err != nil {
		return err
	}
	letter, err := letters.GetMsg(ctx, number)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return fail(exitNotFound, string(contracts.CodeNotFound), "there is no dead letter %d: it was replayed, or has expired", number).try("`belay admin dead list` has the others.")
	} else if err != nil {
		return err
	}
	ref, command, err := commandIn(letter, to)
	if err != nil {
		return err
	}
	receipt, err := a.sendAs(ctx, ref, command)
	switch {
	case errors.Is(err, client.ErrUndecided):
		return fail(exitUndecided, "undecided", "command %s is stored, but dispatch has not decided it yet", receipt.ID).try("Replay it again once dispatch runs: it takes effect once.")
	case err != nil:
		return explain(err).try("Letter %d is kept.", number)
	}
	if err := b.ShredMsg(ctx, contracts.StreamDead, number); err != nil {
		return fmt.Errorf("command %s is accepted, but letter %d is not removed (%w): replay it again, which takes no second effect", receipt.ID, number, err)
	}
	return a.say(receipt, "thread %s accepted letter %d as command %s", ref, number, receipt.ID)
}

// commandIn reads a letter as dispatch would at the subject to, or else at its own.
func commandIn(letter *jetstream.RawStreamMsg, to string) (ref contracts.Ref, _ contracts.Command, _ error) {
	from := letter.Header.Get(contracts.HeaderSubject)
	if !strings.HasPrefix(from, commandPrefix) {
		return ref, nil, fail(exitRefused, string(contracts.CodeUnsupported), "letter %d was sent to %s, and only a client's command can be replayed", letter.Sequence, from)
	}
	subject := cmp.Or(to, from)
	tokens := strings.Split(subject, ".")
	if len(tokens) == 5 {
		ref = contracts.Ref{Project: tokens[2], Thread: tokens[3]}
	}
	if !strings.HasPrefix(subject, commandPrefix) || ref.Check() != nil {
		return ref, nil, usage("%s is no command's subject", subject).try("Give --to belay.cmd.PROJECT.THREAD.VERB, where a name has only letters, digits, _ and -.")
	}
	command, no := contracts.ParseCommand(contracts.Verb(tokens[4]), letter.Data)
	if no != nil {
		return ref, nil, explain(no).try("A replay can correct only the subject. Send a new command instead.")
	}
	if head := command.Head(); head.ID == "" {
		head.ID = fmt.Sprintf("dead%d-%s", letter.Sequence, strconv.FormatInt(letter.Time.UnixMilli(), 36))
	}
	return ref, command, nil
}

// sendAs sends a command in its own sender's name. A receipt goes only to its
// project's inboxes, so that takes a connection of its own.
func (a *app) sendAs(ctx context.Context, ref contracts.Ref, command contracts.Command) (contracts.Receipt, error) {
	if a.timeout <= 0 {
		return contracts.Receipt{}, usage("--timeout is %s: give a time such as 10s", a.timeout)
	}
	options := a.client.Conn().Opts
	options.InboxPrefix = contracts.ReplyPrefix(ref.Project)
	conn, err := options.Connect()
	if err != nil {
		return contracts.Receipt{}, err
	}
	defer conn.Close()
	c, err := client.New(conn, ref.Project)
	if err != nil {
		return contracts.Receipt{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	return c.Do(ctx, ref.Thread, command)
}
