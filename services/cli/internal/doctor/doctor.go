// Package doctor finds what keeps a deployment, or this machine, from working. It changes no thread.
package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
)

// State is how a check came out.
type State string

// The states. Only Failed makes belay doctor fail.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
	// Unseen is for what could not be checked from here.
	Unseen State = "unseen"
)

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Try sets the remedy.
func (f *Finding) Try(remedy string) { f.Remedy = remedy }

// Report collects findings, in the order that they are made.
type Report struct {
	Findings []*Finding `json:"findings"`
}

// Add records a finding, and returns it for a remedy to be added.
func (r *Report) Add(check string, state State, format string, args ...any) *Finding {
	f := &Finding{Check: check, State: state, Detail: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	return f
}

func (r *Report) ok(check, format string, args ...any) { r.Add(check, OK, format, args...) }

// Failures counts the findings that are Failed.
func (r *Report) Failures() (n int) {
	for _, f := range r.Findings {
		if f.State == Failed {
			n++
		}
	}
	return n
}

// Git checks the installed one. Without it, a node fails, and a client only lacks diff and export.
func (r *Report) Git(ctx context.Context, without State) {
	const remedy = "Install git 2.31 or later, on the PATH."
	out, err := exec.CommandContext(ctx, "git", "version").Output()
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(out), "git version %d.%d", &major, &minor)
	}
	switch version := strings.TrimSpace(string(out)); {
	case err != nil:
		r.Add("git", without, "%v", err).Try(remedy)
	case major < 2 || major == 2 && minor < 31:
		r.Add("git", without, "%s is too old", version).Try(remedy)
	default:
		r.ok("git", "%s", version)
	}
}

// jsz is the part that matters of what a server says of its JetStream.
type jsz struct {
	Config struct {
		StoreDir string        `json:"store_dir"`
		Always   bool          `json:"sync_always"`
		Interval time.Duration `json:"sync_interval"`
	} `json:"config"`
	Cluster struct {
		Size int `json:"cluster_size"`
	} `json:"meta_cluster"`
}

func (r *Report) sync(server string, says jsz) {
	if says.Config.Always {
		r.ok("sync", "%s syncs every write", server)
		return
	}
	r.Add("sync", Failed, "%s syncs every %s, so a power cut can lose what it has acknowledged",
		server, says.Config.Interval).
		Try("Set `sync_interval: always` in its jetstream block, and restart it.")
}

// SyncAt reads the sync setting from a server's monitoring port.
func (r *Report) SyncAt(ctx context.Context, address string) {
	const remedy = "Give the address of the server's http_port, such as http://nats-0:8222."
	base, err := url.Parse(address)
	if err != nil || base.Host == "" {
		r.Add("sync", Failed, "--monitor-url is no URL").Try(remedy)
		return
	}
	says, err := fetch(ctx, base.JoinPath("jsz").String())
	if err != nil {
		r.Add("sync", Failed, "%s could not be read: %v", base.Redacted(), err).Try(remedy)
		return
	}
	r.sync(base.Host, says)
}

func fetch(ctx context.Context, address string) (says jsz, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return says, err
	}
	response, err := (&http.Client{Timeout: times.Exchange}).Do(request)
	if err != nil {
		return says, err
	}
	defer response.Body.Close()
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&says) != nil || says.Config.StoreDir == "" {
		return says, fmt.Errorf("its answer (%s) is not that of a server with JetStream", response.Status)
	}
	return says, nil
}

// SyncAs asks every server for its sync setting, as the system user.
func (r *Report) SyncAs(ctx context.Context, address string, options ...nats.Option) {
	heard, size, err := r.askServers(ctx, address, options)
	switch {
	case err != nil:
		r.Add("sync", Failed, "the servers could not be asked: %v", err).Try("Give --system-creds the file system.creds.")
	case heard < size:
		r.Add("sync", Unseen, "only %d of %d servers answered", heard, size).Try("Bring the others back.")
	}
}

func (r *Report) askServers(ctx context.Context, address string, options []nats.Option) (heard, size int, err error) {
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn, err := nats.Connect(address, append(slices.Clip(options), quiet)...)
	if err != nil {
		return 0, 0, err
	}
	defer conn.Close()
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err == nil {
		err = conn.PublishRequest("$SYS.REQ.SERVER.PING.JSZ", answers.Subject, nil)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for size = 1; err == nil && heard < size; {
		var msg *nats.Msg
		var answer struct {
			Server struct{ Name string }
			Data   jsz
		}
		if msg, err = answers.NextMsgWithContext(ctx); err == nil {
			err = json.Unmarshal(msg.Data, &answer)
		}
		if err == nil && answer.Data.Config.StoreDir != "" {
			heard, size = heard+1, max(size, answer.Data.Cluster.Size)
			r.sync("server "+answer.Server.Name, answer.Data)
		}
	}
	if heard > 0 && errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return heard, size, err
}

// Deployment says where to look, and as whom.
type Deployment struct {
	URL     string
	Options []nats.Option
	Project string
	// User is empty unless the credentials are of Belay's making. Lacks is from [auth.Inspect].
	User  auth.User
	Lacks []string
	// Replicas is the least that each stream should have.
	Replicas int
}

const asAdmin = "To check that, run this with NATS_CREDS set to admin.creds."

// examiner runs the checks that share a connection.
type examiner struct {
	*Report
	Deployment
	bus *bus.Bus
}

// Examine checks a deployment, and reports whether it could be reached.
func (r *Report) Examine(ctx context.Context, d Deployment) (reached bool) {
	options := append(slices.Clip(d.Options), nats.Name("belay-doctor"), nats.CustomInboxPrefix(d.User.Inbox(d.Project)))
	conn, err := nats.Connect(d.URL, options...)
	if err != nil {
		r.Add("connection", Failed, "%v", err).Try(connectionRemedy(err))
		return false
	}
	defer conn.Close()
	privacy := "with TLS"
	if _, err := conn.TLSConnectionState(); err != nil {
		privacy = "without TLS"
	}
	r.ok("connection", "nats-server %s at %s, %s", conn.ConnectedServerVersion(), conn.ConnectedAddr(), privacy)
	if needs := int64(1 << 20); conn.MaxPayload() < needs {
		r.Add("connection", Failed, "max_payload is %d bytes, and a commit can have %d", conn.MaxPayload(), needs).
			Try("Raise max_payload to 1MB on each server.")
	}
	if d.User != "" && semver.Compare("v"+conn.ConnectedServerVersion(), "v"+auth.LeastServer) < 0 {
		r.Add("connection", Failed, "nats-server %s may let a node pass its rights", conn.ConnectedServerVersion()).
			Try("Upgrade the servers to " + auth.LeastServer + " or later.")
	}
	js, _ := jetstream.New(conn) // It fails only for an option.
	e := &examiner{Report: r, Deployment: d, bus: bus.Over(js)}
	if e.permissions(ctx) {
		e.streams(ctx)
		e.store(ctx)
		e.services(ctx)
		e.nodes(ctx)
	}
	return true
}

func connectionRemedy(err error) string {
	switch text := strings.ToLower(err.Error()); {
	case strings.Contains(text, "authorization"), strings.Contains(text, "authentication"):
		return "Set NATS_CREDS to a file from `belay admin creds` that is not revoked, " +
			"and reload the servers if its user is new."
	case strings.Contains(text, "tls"), strings.Contains(text, "x509"):
		return "Set NATS_CA to the authority of the server's certificate, and use a host name that the certificate has."
	}
	return "Check NATS_URL, and that the server runs and its port is open to this machine."
}

// probe runs a read. The server does not answer one that it forbids, but tells the connection.
func (e *examiner) probe(ctx context.Context, read func(context.Context) error) (forbidden bool, err error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	e.bus.Conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			refuse(err)
		}
	})
	timed, cancel := context.WithTimeout(ctx, 2*times.Exchange)
	defer cancel()
	if err = read(timed); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return errors.Is(err, nats.ErrPermissionViolation), err
}

// permissions reports whether the other checks can get answers.
func (e *examiner) permissions(ctx context.Context) bool {
	const reissue = "Run `belay admin creds` again with this release (for a node, with its --pool), " +
		"use the new file, and reload the servers."
	if e.User == auth.System {
		e.Add("permissions", Failed, "the system user has no access to Belay").
			Try("Set NATS_CREDS to another file, and give this one to --system-creds.")
		return false
	}
	forbidden, err := e.probe(ctx, func(ctx context.Context) error {
		_, err := e.bus.JS.AccountInfo(ctx)
		return err
	})
	switch {
	case forbidden:
		e.Add("permissions", Failed, "%v", err).Try(reissue)
	case err != nil:
		e.Add("streams", Failed, "JetStream does not answer: %v", err).
			Try("Enable JetStream on the servers, and check that most of them are up. " +
				"One that has run out of room turns it off until it restarts.")
	case len(e.Lacks) > 0:
		e.Add("permissions", Failed, "user %s lacks %s", e.User, strings.Join(e.Lacks, ", ")).Try(reissue)
	case e.User == "":
		e.Add("permissions", Unseen, "JetStream answers, but these credentials are not from `belay admin creds`, "+
			"so what they may write is unknown")
	default:
		e.ok("permissions", "user %s has all that this release needs", e.User)
	}
	return err == nil
}

func (e *examiner) streams(ctx context.Context) {
	var standings []bus.Standing
	var restoring bool
	forbidden, err := e.probe(ctx, func(ctx context.Context) (err error) {
		if standings, err = e.bus.Survey(ctx, e.Replicas); err == nil {
			restoring, err = e.bus.Restoring(ctx)
		}
		return err
	})
	before := len(e.Findings)
	switch {
	case forbidden:
		e.Add("streams", Unseen, "these credentials may not read the streams' settings").Try(asAdmin)
		return
	case err != nil:
		e.Add("streams", Failed, "%v", err).Try("Check that most of the servers are up.")
		return
	case restoring:
		e.Add("streams", Failed, "a restore has not finished, and no service starts until it has").
			Try("Wait for `belay admin restore`, or run it again.")
	}
	const replicate = "Run `belay admin init --replicas 3`."
	create, clustered := "Run `belay admin init`.", e.bus.Conn.ConnectedClusterName() != ""
	if clustered {
		create = replicate
	}
	var missing, single []string
	troubled := map[string][]string{}
	for _, s := range standings {
		if s.Missing {
			missing = append(missing, s.Stream)
		} else if s.Replicas < 3 && clustered {
			single = append(single, s.Stream)
		}
		if s.Trouble != "" {
			troubled[s.Trouble] = append(troubled[s.Trouble], s.Stream)
		}
		for _, d := range s.Differences {
			if d.Remedy != bus.Keep {
				e.Add("streams", Failed, "%s: %s is %s, and Belay's is %s", s.Stream, d.Setting, d.Has, d.Wants).
					Try("Run `belay admin init`, which mends it or says how to.")
			}
		}
	}
	for _, trouble := range slices.Sorted(maps.Keys(troubled)) {
		e.Add("streams", Failed, "%s, for each of %s", trouble, strings.Join(troubled[trouble], ", ")).
			Try("Bring that server back, and let it catch up.")
	}
	if len(missing) > 0 {
		e.Add("streams", Failed, "missing: %s", strings.Join(missing, ", ")).Try(create)
	}
	if len(single) > 0 {
		e.Add("streams", Warning, "the loss of one server can stop %s", strings.Join(single, ", ")).Try(replicate)
	}
	if len(e.Findings) == before {
		e.ok("streams", "all %d are in order, and the journals have replicas: %d", len(standings), standings[0].Replicas)
	}
}

// store has dispatch try every stream, which no other user may.
func (e *examiner) store(ctx context.Context) {
	var health bus.Health
	forbidden, err := e.probe(ctx, func(ctx context.Context) (err error) {
		health, err = bus.AskHealth(ctx, e.bus.Conn)
		return err
	})
	const works = "every stream takes writes"
	switch usage := health.Usage; {
	case forbidden:
		e.Add("store", Unseen, "these credentials may not have it tried").Try(asAdmin)
	case err != nil:
		e.Add("store", Unseen, "dispatch tries the writes, and does not answer: %v", err).
			Try("Start belay-dispatch of this release.")
	case health.Problem != "":
		e.Add("store", Failed, "%s", health.Problem).Try(sentence(health.Remedy))
	case usage.Past(bus.ReserveMark):
		e.Add("store", Warning, "%s, but it is nearly full, %s: new work is refused, and agents wait", works, usage).
			Try(sentence(usage.Remedy()))
	case usage.Past(bus.WorkMark):
		e.Add("store", Warning, "%s, but it is nearly full, %s: new work is refused", works, usage).
			Try(sentence(usage.Remedy()))
	case usage.Limit <= 0:
		e.Add("store", Warning, "%s, but its limit is unknown, so no room is kept for Stops", works).
			Try("Use the accounts of `belay admin creds`, or set nats.max_store.")
	default:
		e.ok("store", "%s, %s", works, usage)
	}
}

func sentence(clause string) string {
	first := min(len(clause), 1)
	return strings.ToUpper(clause[:first]) + clause[first:] + "."
}

// services asks each a question that changes nothing. A refusal is an answer too.
func (e *examiner) services(ctx context.Context) {
	anyThread := contracts.Ref{Project: e.Project, Thread: "belay-doctor"}
	for _, s := range []struct{ name, subject, body string }{
		{"dispatch", contracts.APISubject(anyThread, contracts.VerbEvents), `{"limit":1}`},
		{"approval", contracts.ProjectSubject(e.Project, contracts.VerbPolicy), ""},
		{"projection", contracts.ProjectSubject(e.Project, contracts.VerbThreads), `{"limit":1}`},
	} {
		forbidden, err := e.probe(ctx, func(ctx context.Context) error {
			_, err := e.bus.Conn.RequestWithContext(ctx, s.subject, []byte(s.body))
			return err
		})
		switch {
		case forbidden:
			e.Add(s.name, Unseen, "these credentials may not ask it").Try(asAdmin)
		case err != nil:
			e.Add(s.name, Failed, "it does not answer: %v", err).Try(fmt.Sprintf("Start belay-%s, or read its log.", s.name))
		default:
			e.ok(s.name, "it answers")
		}
	}
}

func (e *examiner) nodes(ctx context.Context) {
	var nodes []client.Node
	forbidden, err := e.probe(ctx, func(ctx context.Context) error {
		c, err := client.New(e.bus.Conn, e.Project)
		if err == nil {
			nodes, err = c.Nodes(ctx)
		}
		return err
	})
	var taking, gone []string
	for _, n := range nodes {
		if !n.Alive {
			gone = append(gone, n.Name)
		} else if !n.Draining {
			taking = append(taking, fmt.Sprintf("%s (pool %s, %s)", n.Name, n.Pool, n.Isolation))
		}
	}
	switch {
	case forbidden:
		e.Add("nodes", Unseen, "these credentials may not list them").Try(asAdmin)
	case len(taking) == 0:
		e.Add("nodes", Failed, "%v", cmp.Or(err, errors.New("none takes threads"))).
			Try("Start belay-execution, or end a drain with `belay admin drain NODE --undo`.")
	default:
		e.ok("nodes", "%s", strings.Join(taking, ", "))
	}
	if len(gone) > 0 {
		e.Add("nodes", Warning, "gone: %s", strings.Join(gone, ", ")).
			Try("Start each with its data folder, or `belay recover` its threads.")
	}
}
