// Package session is what all subcommands share. A Session has the output, the project and
// the connection. A Thread is one subcommand's handle for reading a thread and sending to it.
package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// Session is one run of the belay command.
type Session struct {
	Output
	Project string

	// Client is set by Connect, and so is Dial, which opens another client for any project.
	Client *client.Client
	Dial   func(project string) (*client.Client, error)
	// Local is the Belay on this machine, if that is the one in use. It is nil with NATS_URL.
	Local *local.Visit
	// namedConfig is set if the command line has named the configuration.
	namedConfig bool
}

// Suggest returns a command line to suggest, in backquotes, which keeps to the project.
func (s *Session) Suggest(format string, args ...any) string {
	line := "belay " + fmt.Sprintf(format, args...)
	if s.Project != contracts.DefaultProject {
		line += " --project " + s.Project
	}
	return "`" + line + "`"
}

// Connect reaches the server that the environment names, or else the Belay on this machine.
func (s *Session) Connect(ctx context.Context, need local.Need) error {
	return s.connect(ctx, need, local.Configuration{})
}

// ConnectWith is Connect for a command that has --config.
//
// The `belay` command takes the first of these. On Windows it needs the first, and has no `up` or `console`.
//
//   - `NATS_URL` and the credentials, if any is set.
//   - The Belay that runs in the data folder: `BELAY_DATA`, or else `$XDG_STATE_HOME/belay/data`
//     (`~/.local/state/belay/data`).
//   - Unless `BELAY_DATA` is set, the latest running `belay up` that has another `--data`.
//   - One that is started on demand in the data folder, with no HTTP and its log in `on-demand.log`. It ends its
//     agents and shuts down when the last command that uses it has ended or been killed.
//
// Only `run` starts one that runs agents. `rewind`, `save`, `archive`, `redact` and `delete` start one whose node
// does their work and starts no run. Commands that read threads, or change them without starting a run, start one
// without a node, if the folder has data. So do `schedule`, `recover` and `admin`. The rest exit 6.
func (s *Session) ConnectWith(ctx context.Context, need local.Need, file string) (err error) {
	var change local.ConfigChange
	s.namedConfig = file != ""
	if s.namedConfig {
		folder, _ := local.ChooseFolder("") // Join reports that, if the folder is needed.
		change, err = folder.ChangeConfig(file)
		if err != nil {
			return err
		}
	}
	switch err := s.connect(ctx, need, change.Configuration); {
	case err != nil:
		return err
	case s.Local == nil && s.namedConfig:
		s.Note("--config has no effect, because NATS_URL names a Belay that has its own.")
	case s.Local == nil:
	// To go on would run the agent under rules other than the ones asked for.
	case s.namedConfig && s.Local.Config != change.File:
		return exit.Usagef("the Belay that is running was not started with %s", file).
			Try("Leave --config out to use it as it is, or set BELAY_DATA to another folder to start a second one.")
	case s.Local.OnDemand, s.Local.Config == "": // `belay up` has itself named any file that it runs with.
		s.Remark(change.Remark(s.Local.Config))
	}
	return nil
}

// Remote returns the server that the environment names, and how to sign in. The URL is empty if it names none.
func Remote() (url string, options []nats.Option, err error) {
	url = os.Getenv("NATS_URL")
	options, err = bus.Credentials()
	if len(options) > 0 {
		url = cmp.Or(url, nats.DefaultURL)
	}
	return url, options, err
}

func (s *Session) connect(ctx context.Context, need local.Need, named local.Configuration) error {
	if err := exit.CheckName("project", s.Project); err != nil {
		return err
	}
	url, options, err := Remote()
	if err != nil {
		return exit.Usagef("%v", err)
	}
	hint := "Check NATS_URL, NATS_CREDS or NATS_NKEY, and for TLS NATS_CA, NATS_CERT and NATS_KEY.\n" +
		"Unset them to use the Belay on this machine."
	if url == "" {
		s.Local, err = local.Join(ctx, need, named)
		if err != nil {
			return err
		}
		url, hint = s.Local.NATSURL, "Look at what `belay up` has printed."
	}
	options = append(options, nats.Name(local.CommandName))
	s.Dial = func(project string) (*client.Client, error) { return client.Connect(url, project, options...) }
	s.Client, err = s.Dial(s.Project)
	if err != nil && s.Local != nil {
		s.Client, err = s.redial(ctx)
	}
	if err != nil {
		return exit.Unreachablef("cannot reach NATS: %v", err).Try("%s", hint)
	}
	return nil
}

// redial waits out a restart of the local server, which a full disk causes, and then for
// the services to have joined it again.
func (s *Session) redial(ctx context.Context) (c *client.Client, err error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	quiet := slog.New(slog.DiscardHandler)
	_ = retry.Do(ctx, quiet, "", func() error {
		c, err = s.Dial(s.Project)
		return err
	})
	if err == nil {
		_ = retry.Do(ctx, quiet, "", func() error { // If they have not, the command itself fails and says so.
			_, err := bus.AskRoom(ctx, c.Conn())
			return err
		})
	}
	return c, err
}

// Disconnect reports whether a Belay that was started on demand stays for others.
func (s *Session) Disconnect(ctx context.Context) (stays bool) {
	if s.Client != nil {
		s.Client.Close()
	}
	stays = s.Local != nil && s.Local.Leave(ctx)
	s.Client, s.Local = nil, nil
	return stays
}

// DisconnectAfterAgents is Disconnect. If that shuts Belay down, it calls last once the agents
// have ended, while their threads can still be read.
func (s *Session) DisconnectAfterAgents(ctx context.Context, last func()) (stays bool) {
	if !s.OnDemand() {
		return s.Disconnect(ctx)
	}
	ended, left, visit := make(chan *nats.Msg, 1), make(chan bool, 1), s.Local
	if _, err := s.Client.Conn().ChanSubscribe(local.AgentsEndedSubject, ended); err == nil {
		_ = s.Client.Conn().FlushTimeout(times.Exchange) // Without the subscription, only last is left out.
	}
	go func() { left <- visit.Leave(ctx) }()
	select {
	case <-ended:
		last()
		s.Client.Close()
		stays = <-left
	case stays = <-left:
		s.Client.Close()
	}
	s.Client, s.Local = nil, nil
	return stays
}

// OnDemand reports whether Belay was started by a command, and so ends with the last one that uses it.
func (s *Session) OnDemand() bool { return s.Local != nil && s.Local.OnDemand }

// WarnIfOnDemand is for commands that count on Belay staying after they end.
func (s *Session) WarnIfOnDemand() {
	if s.OnDemand() {
		s.Note("This Belay was started on demand, and ends with the last command that uses it. " +
			"`belay up` runs one that stays.")
	}
}

// Bus is for a command that looks at the streams themselves.
func (s *Session) Bus() *bus.Bus {
	js, _ := jetstream.New(s.Client.Conn()) // It fails only for an option.
	return bus.Over(js)
}

// AllPages joins the pages of a list. The list is not nil, so that an empty one is [] in JSON.
func AllPages[T any](fetch func(cursor string) (page []T, next string, err error)) ([]T, error) {
	for all, cursor := []T{}, ""; ; {
		page, next, err := fetch(cursor)
		if err != nil {
			return nil, err
		}
		all, cursor = append(all, page...), next
		if cursor == "" {
			return all, nil
		}
	}
}

// OpenRequests returns those of the whole project.
func (s *Session) OpenRequests(ctx context.Context) ([]contracts.Request, error) {
	return AllPages(func(cursor string) ([]contracts.Request, string, error) {
		page, err := s.Client.Requests(ctx, contracts.ListQuery{Cursor: cursor})
		return page.Requests, page.Next, err
	})
}

// WholeAction fetches an action that was too large for the journal. Failing
// that, the part stays marked as cut.
func (s *Session) WholeAction(ctx context.Context, part contracts.Action) (whole contracts.Action) {
	if part.Whole == nil {
		return part
	}
	stored, err := s.Client.Open(ctx, part.Whole.Object)
	if err != nil {
		return part
	}
	defer stored.Close()
	if json.NewDecoder(stored).Decode(&whole) != nil {
		return part
	}
	return whole
}

// Output writes results to Out and all else to Err, as text or as JSON.
//
// With `--json`, each line of stdout is one object, in the shapes of the [verbs](subjects.md) and
// [events](events.md). Stderr gets `{"error": {"exit", "code", "detail", "cause", "hint"}}` and `{"note"}`.
//
//   - A command that changes a thread gives its receipt, also of a refusal. `fork` adds `thread` and `fork` to it,
//     `recover` adds `left_node` and `lost`, `rewind` adds `rewound`, and `save` and `archive` add the `folders`
//     that nodes still have.
//   - After the receipt, `stop` gives the data of `stop.settled`, and `schedule add` that of `schedule.added`.
//     `run` and `send --wait` give events, and `run` also the data of `stop.settled` after a Stop of its own.
//   - `events` and `watch` give events, `show` the thread's state, `audit` each entry, and `grants revoke` the
//     grant.
//   - `ls`, `requests`, `nodes`, `agents`, `grants` and `schedule list` give a list under `threads`, `requests`,
//     `nodes`, `agents`, `grants` or `schedules`. `queue list` gives `{"held", "queue"}`.
//   - `approve --all` gives `{"request", "receipt"}` for each approval, and `blob` gives `{"object", "size",
//     "text"}`.
//   - `diff` and `export` give the answer to `changes`, with `patch`, or `files` for `--stat`, or `file` and
//     `format`.
//   - `config` gives `{"file", "source", "user_file"}`, where `source` is `running`, `remembered`, `user` or
//     `defaults`. `env` gives the variables by name, and `up` gives `{"nats_url", "http_url", "token"}` once it is
//     ready.
//   - `doctor` gives `findings`, each with `check`, `state`, `detail` and `remedy`. `verify` gives its counts, and
//     `violations` and `overdue`, each with `guarantee`, `ref`, `seq` and `detail`.
//   - `admin drain` gives `node`, `draining`, `drained` (once `--wait` has succeeded), `stays` (a reason for each
//     of this project's threads that stays) and `folders` (of every project: `project`, `thread`, `child`,
//     `reason`, and a `kind` of `dir`, `unsaved`, `discarded` or `unknown`).
//
// Without it, control characters but newline and tab, bidirectional controls and invalid UTF-8 are shown as
// escapes, in pipes too. `blob --raw`, `diff` and `export` give the exact bytes to all but a terminal. Colour
// needs a terminal and no `NO_COLOR`.
type Output struct {
	Out, Err *screen.Writer
	JSON     bool
}

// Print writes a command's result: v with --json, and otherwise what plain writes.
func (o *Output) Print(v any, plain func() error) error {
	if o.JSON {
		return o.WriteJSON(v)
	}
	return plain()
}

// Say writes a result that is one line for people.
func (o *Output) Say(v any, format string, args ...any) error {
	return o.Print(v, func() error {
		_, err := fmt.Fprintln(o.Out, screen.Line(fmt.Sprintf(format, args...)))
		return err
	})
}

// Table writes a result that is a list. The first row has the headings.
func (o *Output) Table(v any, rows [][]string, ifEmpty string) error {
	if !o.JSON && len(rows) == 1 {
		o.Remark(ifEmpty)
		return nil
	}
	return o.Print(v, func() error { return o.Out.Table(rows) })
}

// Note writes a remark that is no part of the result.
func (o *Output) Note(format string, args ...any) { o.Remark(fmt.Sprintf(format, args...)) }

// Remark is Note for a text that is ready, or empty if there is nothing to say.
func (o *Output) Remark(text string) {
	switch {
	case text == "":
	case o.JSON:
		_ = writeJSON(o.Err, map[string]string{"note": text})
	default:
		o.Err.Println(screen.Plain, screen.Line(text))
	}
}

// Report writes the error that a command has ended with, and returns the exit code.
func (o *Output) Report(err error) int {
	f := exit.Explain(err)
	if o.JSON {
		_ = writeJSON(o.Err, map[string]*exit.Failure{"error": f})
		return f.Exit
	}
	// The later lines may be an agent's stderr.
	first, rest, _ := strings.Cut(f.Detail, "\n")
	o.Err.Println(screen.Red, "belay: "+first)
	o.Err.Quote(screen.Plain, strings.Trim(rest, "\n"))
	if f.Hint != "" {
		o.Err.Println(screen.Plain, f.Hint)
	}
	return f.Exit
}

// Logger is for the warnings of services that run in this process.
func (o *Output) Logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelWarn}
	if o.JSON {
		return slog.New(slog.NewJSONHandler(o.Err, options))
	}
	return slog.New(slog.NewTextHandler(o.Err, options))
}

// WriteJSON writes one line of a result, with or without --json.
func (o *Output) WriteJSON(v any) error { return writeJSON(o.Out, v) }

func writeJSON(to *screen.Writer, v any) error {
	line, err := contracts.JSON.Marshal(v)
	if err == nil {
		_, err = to.Write(append(line, '\n'))
	}
	return err
}
