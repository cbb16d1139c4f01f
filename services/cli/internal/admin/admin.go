// Package admin has the subcommands of `belay admin`, which work on a deployment as a whole.
package admin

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
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/drain"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Command returns `belay admin`.
func Command(s *session.Session) *cobra.Command {
	return command.Parent("admin", "Look after the deployment as a whole",
		initCommand(s),
		creds(s),
		consumer(s),
		backupCommand(s),
		restore(s),
		command.Parent("dead", "List and replay the input that could not be decided", deadList(s), deadReplay(s)),
		drain.Command(s),
	)
}

func creds(s *session.Session) *cobra.Command {
	var nodes, projects, revoked []string
	var order auth.Order
	cmd := &cobra.Command{
		Use:   "creds FOLDER",
		Short: "Write least-privilege NATS users, and the servers' auth.conf",
		Long: `Write least-privilege NATS users, and the auth.conf that each server includes.

It needs no server. Run it again on the same folder to add nodes or projects, and
after an upgrade. It keeps every key, so the files that you handed out stay good.`,
		Example: `  belay admin creds ./creds --nodes node-0,node-1 --projects web
  belay admin creds ./creds --nodes gpu-0 --pool gpu
  belay admin creds ./creds --revoke project.web.sender --projects web`,
		RunE: func(_ *cobra.Command, args []string) error {
			for _, node := range nodes {
				order.Users = append(order.Users, auth.Node(node))
			}
			for _, project := range projects {
				for _, role := range auth.Roles {
					order.Users = append(order.Users, auth.Member(project, role))
				}
			}
			for _, user := range revoked {
				order.Revoke = append(order.Revoke, auth.User(user))
			}
			return issueCreds(s, auth.Folder(args[0]), order)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&nodes, "nodes", nil, "write a user for each of these `names`, which its node then goes by")
	flags.StringVar(&order.Pool, "pool", "default", "the `pool` that those nodes take work from")
	flags.StringSliceVar(&projects, "projects", nil,
		"write a viewer, a sender and an approver for each of these `projects`")
	flags.StringSliceVar(&revoked, "revoke", nil,
		"end the present files of these `users`, named as the files are without .creds")
	return cmd
}

func issueCreds(s *session.Session, folder auth.Folder, order auth.Order) error {
	users, err := folder.Issue(order)
	if err != nil {
		return exit.Usagef("%v", err)
	}
	written := struct {
		Config  string               `json:"config"`
		Users   map[auth.User]string `json:"users"`
		Revoked []auth.User          `json:"revoked,omitempty"`
	}{folder.Config(), map[auth.User]string{}, order.Revoke}
	rows := [][]string{{"FOR", "FILE"}, {"every NATS server", folder.Config()}}
	for _, u := range users {
		written.Users[u] = folder.Creds(u)
		rows = append(rows, []string{string(u), folder.Creds(u)})
	}
	if err := s.Table(written, rows, ""); err != nil {
		return err
	}
	for _, u := range order.Revoke {
		s.Note("Revoked %s: its old file works until every server has loaded the new auth.conf.", u)
	}
	s.Note("Include auth.conf in each server's configuration, and reload those that run.")
	s.Note("Give each .creds file to its user alone, as NATS_CREDS.")
	s.Note("Keep the keys folder safe: the streams belong to those keys.")
	return nil
}

func consumer(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "consumer PROJECT",
		Short: "Make a durable consumer of a project's journals, for its users",
		Long: `Make a durable pull consumer of a project's journals, from their start. The project's
users may read it, and can create none themselves. One that exists keeps its position.`,
		Example: "  belay admin consumer web\n  nats consumer next BELAY_EVENTS project-web",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			const stream = contracts.StreamEvents
			project := args[0]
			if err := exit.CheckName("project", project); err != nil {
				return err
			}
			name := contracts.ProjectConsumer(project)
			filter := contracts.EventsSubject(contracts.Ref{Project: project, Thread: "*"})
			consumer, err := b.JS.Consumer(ctx, stream, name)
			if errors.Is(err, jetstream.ErrConsumerNotFound) {
				consumer, err = b.JS.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: name, FilterSubject: filter})
			}
			if err != nil {
				return err
			}
			if has := consumer.CachedInfo().Config.FilterSubject; has != filter {
				return differs("consumer %s exists with the filter %q, so the project's users may read more than %s",
					name, has, filter).Try("Remove it with `nats consumer rm %s %s`, and run this again.", stream, name)
			}
			result := map[string]string{"stream": stream, "consumer": name, "filter": filter}
			return s.Say(result, "the users of project %s can read consumer %s of stream %s", project, name, stream)
		}),
	}
}

// differs is the failure for something on the server that is not as Belay needs it.
func differs(format string, args ...any) *exit.Failure {
	return exit.Fail(exit.Unwell, "differs", format, args...)
}

const commandPrefix = "belay.cmd."

// deadLetter is an input that dispatch could not decide.
type deadLetter struct {
	Number  uint64    `json:"number"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
	Body    string    `json:"body"`
}

func deadList(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the dead letters of all projects, oldest first",
		Long:  "List the dead letters of all projects, oldest first. --json gives the whole bodies.",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, _ []string) error {
			all, rows := []deadLetter{}, [][]string{{"NUMBER", "TIME", "SUBJECT", "REASON", "BODY"}}
			for after := uint64(0); ; {
				msg, err := b.Next(ctx, contracts.StreamDead, ">", after)
				if err != nil {
					return err
				}
				if msg == nil {
					return s.Table(map[string]any{"letters": all}, rows, "There are no dead letters.")
				}
				after = msg.Sequence
				subject, reason := msg.Header.Get(contracts.HeaderSubject), msg.Header.Get(contracts.HeaderReason)
				body, when := asText(msg.Data), msg.Time.Local().Format(time.DateTime)
				all = append(all, deadLetter{msg.Sequence, msg.Time, subject, reason, body})
				rows = append(rows, []string{fmt.Sprint(msg.Sequence), when, subject, reason, contracts.Abridge(body, 80)})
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

// replay is one `belay admin dead replay`.
type replay struct {
	*session.Session
	to      string
	timeout time.Duration
}

func deadReplay(s *session.Session) *cobra.Command {
	r := &replay{Session: s}
	cmd := &cobra.Command{
		Use:   "replay NUMBER",
		Short: "Send a dead command again, and remove its letter",
		Long: `Send a client's command again, to its own subject or a corrected one. The letter is
removed once the command is accepted. It keeps its id, so a repeat takes effect once.`,
		Example: "  belay admin dead replay 7 --to belay.cmd.web.fix-tests.send",
		RunE:    command.OnStreams(s, r.run),
	}
	cmd.Flags().StringVar(&r.to, "to", "", "the corrected `subject`: belay.cmd.PROJECT.THREAD.VERB")
	command.TimeoutFlag(cmd, &r.timeout)
	return cmd
}

func (r *replay) run(ctx context.Context, b *bus.Bus, args []string) error {
	number, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil || number == 0 {
		return exit.Usagef("%q is no letter's number", args[0]).Try("`belay admin dead list` has them.")
	}
	stream, err := b.JS.Stream(ctx, contracts.StreamDead)
	if err != nil {
		return err
	}
	msg, err := stream.GetMsg(ctx, number)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return exit.NotFoundf("there is no dead letter %d: it was replayed, or has expired", number).
			Try("`belay admin dead list` has the others.")
	} else if err != nil {
		return err
	}
	ref, cmd, err := r.parse(msg)
	if err != nil {
		return err
	}
	receipt, err := r.send(ctx, ref, cmd)
	switch {
	case errors.Is(err, client.ErrUndecided):
		return exit.NoReceipt(receipt.ID).Try("Replay it again once dispatch runs: it takes effect once.")
	case err != nil:
		return exit.Explain(err).Try("Letter %d is kept.", number)
	}
	if err := b.ShredMsg(ctx, contracts.StreamDead, number); err != nil {
		return fmt.Errorf("command %s is accepted, but letter %d is not removed (%w): "+
			"replay it again, which takes no second effect", receipt.ID, number, err)
	}
	return r.Say(receipt, "thread %s accepted letter %d as command %s", ref, number, receipt.ID)
}

// parse reads a dead letter as dispatch would at the subject of --to, or else at its own.
func (r *replay) parse(msg *jetstream.RawStreamMsg) (ref contracts.Ref, _ contracts.Command, _ error) {
	from := msg.Header.Get(contracts.HeaderSubject)
	if !strings.HasPrefix(from, commandPrefix) {
		return ref, nil, exit.Fail(exit.Refused, string(contracts.CodeUnsupported),
			"letter %d was sent to %s, and only a client's command can be replayed", msg.Sequence, from)
	}
	subject := cmp.Or(r.to, from)
	tokens := strings.Split(subject, ".")
	if len(tokens) == 5 {
		ref = contracts.Ref{Project: tokens[2], Thread: tokens[3]}
	}
	if !strings.HasPrefix(subject, commandPrefix) || ref.Check() != nil {
		return ref, nil, exit.Usagef("%s is no command's subject", subject).
			Try("Give --to belay.cmd.PROJECT.THREAD.VERB, where a name has only letters, digits, _ and -.")
	}
	cmd, no := contracts.ParseCommand(contracts.Verb(tokens[4]), msg.Data)
	if no != nil {
		return ref, nil, exit.Explain(no).Try("A replay can correct only the subject. Send a new command instead.")
	}
	if head := cmd.Head(); head.ID == "" {
		head.ID = fmt.Sprintf("dead%d-%s", msg.Sequence, strconv.FormatInt(msg.Time.UnixMilli(), 36))
	}
	return ref, cmd, nil
}

// send sends a command in its own sender's name. A receipt goes only to its
// project's inboxes, so that takes a connection of its own.
func (r *replay) send(ctx context.Context, ref contracts.Ref, cmd contracts.Command) (contracts.Receipt, error) {
	if r.timeout <= 0 {
		return contracts.Receipt{}, exit.Usagef("--timeout is %s: give a time such as 10s", r.timeout)
	}
	options := r.Client.Conn().Opts // They have the handler by which command.OnStreams learns of what is forbidden.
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
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	return c.Do(ctx, ref.Thread, cmd)
}
