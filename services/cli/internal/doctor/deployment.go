package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
)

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

// visit is the connection that the checks share.
type visit struct {
	*Report
	Deployment
	bus *bus.Bus
	// refuse ends the probe in progress.
	refuse atomic.Pointer[context.CancelCauseFunc]
}

// Examine checks a deployment, and reports whether it could be reached.
func (r *Report) Examine(ctx context.Context, d Deployment) (reached bool) {
	v := &visit{Report: r, Deployment: d}
	conn, err := nats.Connect(d.URL, append(slices.Clip(d.Options), nats.Name("belay-doctor"), nats.CustomInboxPrefix(d.User.Inbox(d.Project)), nats.ErrorHandler(v.hear))...)
	if err != nil {
		r.Add("connection", Failed, connectionRemedy(err), "%v", err)
		return false
	}
	defer conn.Close()
	privacy := "with TLS"
	if _, err := conn.TLSConnectionState(); err != nil {
		privacy = "without TLS"
	}
	r.ok("connection", "nats-server %s at %s, %s", conn.ConnectedServerVersion(), conn.ConnectedAddr(), privacy)
	if needs := int64(1 << 20); conn.MaxPayload() < needs {
		r.Add("connection", Failed, "Raise max_payload to 1MB on each server.", "max_payload is %d bytes, and a commit can have %d", conn.MaxPayload(), needs)
	}
	if d.User != "" && semver.Compare("v"+conn.ConnectedServerVersion(), "v"+auth.LeastServer) < 0 {
		r.Add("connection", Failed, "Upgrade the servers to "+auth.LeastServer+" or later.", "nats-server %s may let a node pass its rights", conn.ConnectedServerVersion())
	}
	js, _ := jetstream.New(conn) // It fails only for an option.
	v.bus = bus.Over(js)
	if v.permissions(ctx) {
		v.streams(ctx)
		v.store(ctx)
		v.services(ctx)
		v.nodes(ctx)
	}
	return true
}

func connectionRemedy(err error) string {
	switch text := strings.ToLower(err.Error()); {
	case strings.Contains(text, "authorization"), strings.Contains(text, "authentication"):
		return "Set NATS_CREDS to a file from `belay admin creds` that is not revoked, and reload the servers if its user is new."
	case strings.Contains(text, "tls"), strings.Contains(text, "x509"):
		return "Set NATS_CA to the authority of the server's certificate, and use a host name that the certificate has."
	}
	return "Check NATS_URL, and that the server runs and its port is open to this machine."
}

func (v *visit) hear(_ *nats.Conn, _ *nats.Subscription, err error) {
	if refuse := v.refuse.Load(); refuse != nil && errors.Is(err, nats.ErrPermissionViolation) {
		(*refuse)(err)
	}
}

// probe runs a read. The server does not answer one that it forbids, but tells the connection.
func (v *visit) probe(ctx context.Context, read func(context.Context) error) (forbidden bool, err error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	v.refuse.Store(&refuse)
	timed, cancel := context.WithTimeout(ctx, 2*times.Exchange)
	defer cancel()
	if err = read(timed); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return errors.Is(err, nats.ErrPermissionViolation), err
}

// permissions reports whether the other checks can get answers.
func (v *visit) permissions(ctx context.Context) bool {
	const reissue = "Run `belay admin creds` again with this release (for a node, with its --pool), use the new file, and reload the servers."
	if v.User == auth.System {
		v.Add("permissions", Failed, "Set NATS_CREDS to another file, and give this one to --system-creds.", "the system user has no access to Belay")
		return false
	}
	forbidden, err := v.probe(ctx, func(ctx context.Context) error {
		_, err := v.bus.JS.AccountInfo(ctx)
		return err
	})
	switch {
	case forbidden:
		v.Add("permissions", Failed, reissue, "%v", err)
	case err != nil:
		v.Add("streams", Failed, "Enable JetStream on the servers, and check that most of them are up. One that has run out of room turns it off until it restarts.", "JetStream does not answer: %v", err)
	case len(v.Lacks) > 0:
		v.Add("permissions", Failed, reissue, "user %s lacks %s", v.User, strings.Join(v.Lacks, ", "))
	case v.User == "":
		v.Add("permissions", Unseen, "", "JetStream answers, but these credentials are not from `belay admin creds`, so what they may write is unknown")
	default:
		v.ok("permissions", "user %s has all that this release needs", v.User)
	}
	return err == nil
}

func (v *visit) streams(ctx context.Context) {
	var standings []bus.Standing
	var restoring bool
	forbidden, err := v.probe(ctx, func(ctx context.Context) (err error) {
		if standings, err = v.bus.Survey(ctx, v.Replicas); err == nil {
			restoring, err = v.bus.Restoring(ctx)
		}
		return err
	})
	before := len(v.Findings)
	switch {
	case forbidden:
		v.Add("streams", Unseen, asAdmin, "these credentials may not read the streams' settings")
		return
	case err != nil:
		v.Add("streams", Failed, "Check that most of the servers are up.", "%v", err)
		return
	case restoring:
		v.Add("streams", Failed, "Wait for `belay admin restore`, or run it again.", "a restore has not finished, and no service starts until it has")
	}
	const replicate = "Run `belay admin init --replicas 3`."
	create, clustered := "Run `belay admin init`.", v.bus.Conn.ConnectedClusterName() != ""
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
				v.Add("streams", Failed, "Run `belay admin init`, which mends it or says how to.", "%s: %s is %s, and Belay's is %s", s.Stream, d.Setting, d.Has, d.Wants)
			}
		}
	}
	for _, trouble := range slices.Sorted(maps.Keys(troubled)) {
		v.Add("streams", Failed, "Bring that server back, and let it catch up.", "%s, for each of %s", trouble, strings.Join(troubled[trouble], ", "))
	}
	if len(missing) > 0 {
		v.Add("streams", Failed, create, "missing: %s", strings.Join(missing, ", "))
	}
	if len(single) > 0 {
		v.Add("streams", Warning, replicate, "the loss of one server can stop %s", strings.Join(single, ", "))
	}
	if len(v.Findings) == before {
		v.ok("streams", "all %d are in order, and the journals have replicas: %d", len(standings), standings[0].Replicas)
	}
}

// store has dispatch try every stream, which no other user may.
func (v *visit) store(ctx context.Context) {
	var health bus.Health
	forbidden, err := v.probe(ctx, func(ctx context.Context) (err error) {
		health, err = bus.AskHealth(ctx, v.bus.Conn)
		return err
	})
	const works = "every stream takes writes"
	switch usage := health.Usage; {
	case forbidden:
		v.Add("store", Unseen, asAdmin, "these credentials may not have it tried")
	case err != nil:
		v.Add("store", Unseen, "Start belay-dispatch of this release.", "dispatch tries the writes, and does not answer: %v", err)
	case health.Problem != "":
		v.Add("store", Failed, sentence(health.Remedy), "%s", health.Problem)
	case usage.Past(bus.ReserveMark):
		v.Add("store", Warning, sentence(usage.Remedy()), "%s, but it is nearly full, %s: new work is refused, and agents wait", works, usage)
	case usage.Past(bus.WorkMark):
		v.Add("store", Warning, sentence(usage.Remedy()), "%s, but it is nearly full, %s: new work is refused", works, usage)
	case usage.Limit <= 0:
		v.Add("store", Warning, "Use the accounts of `belay admin creds`, or set nats.max_store.", "%s, but its limit is unknown, so no room is kept for Stops", works)
	default:
		v.ok("store", "%s, %s", works, usage)
	}
}

func sentence(clause string) string {
	first := min(len(clause), 1)
	return strings.ToUpper(clause[:first]) + clause[first:] + "."
}

// services asks each a question that changes nothing. A refusal is an answer too.
func (v *visit) services(ctx context.Context) {
	for _, s := range []struct{ name, subject, body string }{
		{"dispatch", contracts.APISubject(contracts.Ref{Project: v.Project, Thread: "belay-doctor"}, contracts.VerbEvents), `{"limit":1}`},
		{"approval", contracts.ProjectSubject(v.Project, contracts.VerbPolicy), ""},
		{"projection", contracts.ProjectSubject(v.Project, contracts.VerbThreads), `{"limit":1}`},
	} {
		switch forbidden, err := v.probe(ctx, func(ctx context.Context) error {
			_, err := v.bus.Conn.RequestWithContext(ctx, s.subject, []byte(s.body))
			return err
		}); {
		case forbidden:
			v.Add(s.name, Unseen, asAdmin, "these credentials may not ask it")
		case err != nil:
			v.Add(s.name, Failed, fmt.Sprintf("Start belay-%s, or read its log.", s.name), "it does not answer: %v", err)
		default:
			v.ok(s.name, "it answers")
		}
	}
}

func (v *visit) nodes(ctx context.Context) {
	var nodes []client.Node
	forbidden, err := v.probe(ctx, func(ctx context.Context) error {
		c, err := client.New(v.bus.Conn, v.Project)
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
		v.Add("nodes", Unseen, asAdmin, "these credentials may not list them")
	case len(taking) == 0:
		v.Add("nodes", Failed, "Start belay-execution, or end a drain with `belay admin drain NODE --undo`.", "%v", cmp.Or(err, errors.New("none takes threads")))
	default:
		v.ok("nodes", "%s", strings.Join(taking, ", "))
	}
	if len(gone) > 0 {
		v.Add("nodes", Warning, "Start each with its data folder, or `belay recover` its threads.", "gone: %s", strings.Join(gone, ", "))
	}
}
