package approval

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/servicetest"
	"github.com/belay-run/belay/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var fix = contracts.Ref{Project: "web", Thread: "fix"}

// world is a server and a configuration file, with the test in the place of dispatch.
type world struct {
	*testing.T
	url, file string
	bus       *bus.Bus
	log       transcript
	requests  int
	approvals contracts.Approvals
	resident  *service.Resident
}

func newWorld(t *testing.T, yaml string) *world {
	t.Helper()
	w := &world{T: t, url: natstest.Server(t), file: filepath.Join(t.TempDir(), "belay.yaml")}
	w.bus = natstest.Bus(t, w.url)
	w.save(yaml)
	return w
}

func (w *world) save(yaml string) {
	w.Helper()
	require.NoError(w, os.WriteFile(w.file, []byte(yaml), 0o600))
}

func (w *world) env() service.Env {
	w.Helper()
	cfg, err := config.Load(w.file)
	require.NoError(w, err)
	return service.Env{Bus: natstest.Bus(w, w.url), Config: cfg, ConfigFile: w.file, Resident: w.resident, Log: slog.New(slog.NewTextHandler(&w.log, nil))}
}

// start runs a replica until stop is called or the test ends.
func (w *world) start() (stop func()) {
	w.Helper()
	return servicetest.Start(w, func(ctx context.Context, env service.Env) error {
		defer env.Bus.Conn.Close()
		return Run(ctx, env)
	}, w.env())
}

// approval asks to run a command, whose first word serves as its fingerprint.
func approval(command string) contracts.Ask {
	return contracts.Ask{
		Kind: contracts.KindApproval, ToolKind: "execute", Fingerprint: strings.Fields(command)[0],
		Action: contracts.Action{Command: command},
	}
}

func (w *world) screen(ref contracts.Ref, ask contracts.Ask, lineage ...string) (verdict wire.Verdict) {
	w.Helper()
	w.requests++
	ask.ID = fmt.Sprint("q", w.requests)
	// A second subscriber on the inbox's subject sees what the stream is sent.
	verdicts, err := w.bus.Conn.SubscribeSync(wire.InboxSubject(wire.FromApproval, ref, ask.ID))
	require.NoError(w, err)
	item := wire.Screening{Project: ref.Project, Workspace: "/src", Request: contracts.Request{Ask: ask, Thread: ref.Thread, Agent: "codex"}}
	item.Lineage, item.Approvals = lineage, w.approvals
	require.NoError(w, w.bus.Issue(w.Context(), item.Subject(), item))
	msg, err := verdicts.NextMsg(patience)
	require.NoError(w, err, w.log.String())
	require.NoError(w, contracts.Unmarshal(msg.Data, &verdict))
	return verdict
}

func (w *world) decision(command string) contracts.Decision {
	w.Helper()
	return w.screen(fix, approval(command)).Decision
}

func (w *world) grant(id string, ref contracts.Ref, scope contracts.Scope, decision contracts.Decision, fingerprint string) {
	w.Helper()
	g := contracts.Grant{ID: id, Decision: decision, Scope: scope, Ref: ref, Agent: "codex", Fingerprint: fingerprint, By: "ana", GrantedAt: time.Now()}
	bucket := bus.NewBucket[contracts.Grant](w.bus, bus.BucketGrants)
	require.NoError(w, bucket.Set(w.Context(), wire.GrantKey(scope, ref, g.Agent, fingerprint), 0, &g))
}

func ask[T any](w *world, project string, verb contracts.Verb, body string) (answer T) {
	w.Helper()
	reply, err := w.bus.Conn.Request(contracts.ProjectSubject(project, verb), []byte(body), patience)
	require.NoError(w, err)
	require.NoError(w, contracts.Unmarshal(reply.Data, &answer))
	return answer
}

func (w *world) status() contracts.PolicyStatus {
	w.Helper()
	return ask[contracts.PolicyStatus](w, "web", contracts.VerbPolicy, "")
}

// transcript is a log that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
