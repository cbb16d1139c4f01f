// Package admin has the subcommands of `belay admin`, which work on a deployment as a whole.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/backup"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/drain"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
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

// layout is the flags that say what the streams are to be like.
type layout struct {
	replicas int
	file     string
	timeout  time.Duration
}

func (l *layout) addFlags(cmd *cobra.Command) *cobra.Command {
	command.ConfigFlag(cmd, &l.file, " with nats.replicas")
	flags := cmd.Flags()
	flags.IntVar(&l.replicas, "replicas", 0, "the least `number` of copies of each stream (default: nats.replicas)")
	flags.DurationVar(&l.timeout, "timeout", time.Minute, "how long to wait for a cluster that is starting")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch cfg, err := local.ForDeployment(l.file); {
		case err != nil:
			return err
		case l.timeout <= 0:
			return exit.Usagef("--timeout is %s: give a time such as 1m", l.timeout)
		case !flags.Changed("replicas"):
			l.replicas = cfg.NATS.Replicas
		case l.replicas < 1 || l.replicas > 5:
			return exit.Usagef("--replicas is %d: give 1 to 5, which is 3 for a cluster of three", l.replicas)
		}
		return nil
	}
	return cmd
}

// apply mends the streams, unless it is only to check them. It returns how they stood before.
func (l *layout) apply(ctx context.Context, b *bus.Bus, check bool) (standings []bus.Standing, err error) {
	if l.replicas > 1 && b.Conn.ConnectedClusterName() == "" {
		return nil, exit.Usagef("%d replicas need a cluster, and this server is in none", l.replicas).
			Try("Give --replicas 1, or point NATS_URL at the cluster.")
	}
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err = retryInCluster(ctx, b, func(ctx context.Context) (err error) {
		standings, err = b.Survey(ctx, l.replicas)
		return err
	})
	for _, s := range standings {
		if err == nil && !check {
			err = retryInCluster(ctx, b, func(ctx context.Context) error { return b.Mend(ctx, s) })
		}
	}
	return standings, err
}

// retryInCluster waits out a cluster that has just started, and has no leader yet or too few peers.
func retryInCluster(ctx context.Context, b *bus.Bus, try func(context.Context) error) error {
	const invalidConfig = 10052
	return retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*times.Exchange)
		defer cancel()
		err := try(ctx)
		refused, ok := errors.AsType[*jetstream.APIError](err)
		if err != nil && b.Conn.ConnectedClusterName() == "" || ok && refused.ErrorCode == invalidConfig {
			return retry.Permanent(err)
		}
		return err
	})
}

func initCommand(s *session.Session) *cobra.Command {
	var l layout
	var check bool
	cmd := l.addFlags(&cobra.Command{
		Use:   "init",
		Short: "Create or update the streams and buckets",
		Long: `Create the streams and buckets that are missing, update the others, and name each
setting that differs. It is safe to repeat, and while Belay is at work.
It never lowers replicas, and leaves the limits that you chose.
It exits with 13 if something is left to mend.`,
		Example: "  belay admin init --replicas 3\n  belay admin init --config belay.yaml --check",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, _ []string) error {
			standings, err := l.apply(ctx, b, check)
			if err != nil {
				return err
			}
			result := map[string]any{"applied": !check, "streams": standings}
			err = s.Print(result, func() error { return printStandings(s.Out, standings, check) })
			return cmp.Or(err, leftToMend(standings, check))
		}),
	})
	cmd.Flags().BoolVar(&check, "check", false, "change nothing")
	return cmd
}

func printStandings(to *screen.Writer, standings []bus.Standing, check bool) error {
	created, updated := "created", "updated"
	if check {
		created, updated = "missing", "to update"
	}
	outcomes := map[bus.Remedy]string{
		bus.Update:   updated,
		bus.Keep:     "kept",
		bus.Lift:     "kept, but it drops what Belay has accepted",
		bus.Recreate: "cannot be changed in place",
	}
	for _, s := range standings {
		if s.Missing {
			to.Println(screen.Plain, fmt.Sprintf("%s: %s, replicas %d", s.Stream, created, s.Replicas))
		}
		for _, d := range s.Differences {
			line := fmt.Sprintf("%s: %s is %s, and Belay's is %s: %s", s.Stream, d.Setting, d.Has, d.Wants, outcomes[d.Remedy])
			to.Println(screen.Plain, screen.Line(line))
		}
	}
	_, err := fmt.Fprintf(to, "checked %d streams and buckets\n", len(standings))
	return err
}

func leftToMend(standings []bus.Standing, check bool) error {
	switch {
	case slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Has(bus.Recreate) }):
		return differs("a setting cannot be changed in place").Try("Take a backup and restore it into an empty cluster. " +
			"If that stream is empty, remove it with `nats stream rm` and run `belay admin init`.")
	case slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Has(bus.Lift) }):
		return differs("a limit makes the server drop what Belay has accepted").
			Try("Lift it with `nats stream edit`. To bound the store, set max_bytes, or retention.delete_after.")
	case check && slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Missing || s.Has(bus.Update) }):
		return differs("the streams are not as Belay needs them").Try("Run this again without --check.")
	}
	return nil
}

func backupCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy every thread and its files to a file, while Belay works",
		Long: `Copy the journals, objects, grants, roster and drains of all projects to a file.
Nothing needs to be stopped. Commands that have no receipt yet are left out.
The file holds every prompt and output, and only you can read it.
If a thread's latest checkpoint is damaged or missing, the file has all else, and the
command names the thread and exits with 11.`,
		Example: "  belay admin backup belay-$(date +%F).backup",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			summary, err := takeBackup(ctx, b, args[0])
			if err != nil {
				return err
			}
			for _, name := range summary.Damaged {
				s.Note("Object %s cannot be read, and is left out.", name)
			}
			if err := s.Say(summary, "wrote %s: %s", args[0], contents(summary)); err != nil || len(summary.Incomplete) == 0 {
				return err
			}
			return exit.Fail(exit.Violated, string(contracts.CodeDamaged),
				"the backup lacks the files of these threads, whose latest checkpoints are damaged or missing: %s",
				strings.Join(summary.Incomplete, ", ")).
				Try("`belay save THREAD` stores a folder again from its node, and `belay verify` says what else can be done. " +
					"Then take a new backup.")
		}),
	}
}

func contents(s backup.Summary) string {
	taken := s.TakenAt.UTC().Format(time.RFC3339)
	return fmt.Sprintf("threads %d, commits %d, objects %d, as of %s", s.Threads, s.Commits, s.Objects, taken)
}

func takeBackup(ctx context.Context, b *bus.Bus, path string) (summary backup.Summary, err error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return summary, exit.Usagef("%s is no plain file", path).Try("Name a file to create or replace.")
	}
	created := false
	err = local.ReplaceFile(path, func(to io.Writer) (err error) {
		created = true
		summary, err = backup.Take(ctx, b, to)
		return err
	})
	if !created {
		err = exit.Usagef("cannot write %s: %v", path, errors.Unwrap(err)).Try("Name a file in a folder that you can write.")
	}
	return summary, err
}

func restore(s *session.Session) *cobra.Command {
	var l layout
	return l.addFlags(&cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty cluster from a backup, with every queue held",
		Long: `Fill a cluster that has no journals and no running service from a backup.
Active runs are abandoned, carried decisions are dropped and every queue is held, so
nothing starts by itself. If it is interrupted, the services wait: run it again.`,
		Example: "  belay admin restore belay.backup --replicas 3",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return exit.Usagef("%v", err)
			}
			defer file.Close()
			archive, err := backup.Open(file)
			if err != nil {
				return exit.Usagef("%s: %v", args[0], err)
			}
			outcome, err := l.restore(ctx, b, archive)
			switch {
			case errors.Is(err, backup.ErrNotEmpty):
				return exit.Fail(exit.Refused, "not_empty", "%v", err).Try("Restore into an empty one. Check NATS_URL.")
			case errors.Is(err, backup.ErrInUse):
				return exit.Fail(exit.Refused, "busy", "%v", err).Try("Stop every service, restore, and start them again.")
			case err != nil:
				return err
			}
			return reportRestore(s, outcome)
		}),
	})
}

func (l *layout) restore(ctx context.Context, b *bus.Bus, archive *backup.Archive) (backup.Outcome, error) {
	// This only waits for the cluster. One that is refused must be left as it is.
	if _, err := l.apply(ctx, b, true); err != nil {
		return backup.Outcome{}, err
	}
	if err := backup.Vacant(ctx, b); err != nil {
		return backup.Outcome{}, err
	}
	if _, err := l.apply(ctx, b, false); err != nil {
		return backup.Outcome{}, err
	}
	return archive.Restore(ctx, b)
}

func reportRestore(s *session.Session, outcome backup.Outcome) error {
	if err := s.Say(outcome, "restored %s", contents(outcome.Summary)); err != nil {
		return err
	}
	list := func(threads []string, what string) {
		if len(threads) > 0 {
			s.Note("%s: %s", what, strings.Join(threads, ", "))
		}
	}
	list(outcome.Broken, "These journals were damaged before the backup, and `belay verify` says how")
	list(outcome.Incomplete, "The latest checkpoints of these were damaged before the backup")
	list(outcome.Quarantined, "These had an agent. Once the old nodes are dead, `belay recover` each")
	s.Note("Start the services. Every queue is held until `belay queue resume`, or a person's message.")
	return nil
}
