package projection

import (
	"crypto/rand"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/servicetest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a server and a data folder, with the test in the place of dispatch.
type world struct {
	*testing.T
	env     service.Env
	journal *journal.Journal
}

func newWorld(t *testing.T) *world {
	t.Helper()
	env := service.Env{
		Bus: natstest.Bus(t, natstest.Server(t)), Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Data: filepath.Join(t.TempDir(), "100% odd? #data"),
	}
	w := &world{T: t, env: env, journal: journal.New(env.Bus, env.Log)}
	t.Cleanup(func() { w.journal.Wait() })
	return w
}

// start runs a replica until stop is called or the test ends.
func (w *world) start() (stop func()) {
	w.Helper()
	return servicetest.Start(w, Run, w.env)
}

func ref(name string) contracts.Ref { return contracts.Ref{Project: "web", Thread: name} }

func (w *world) submit(ref contracts.Ref, in thread.Input) contracts.Thread {
	w.Helper()
	result, err := w.journal.Submit(w.Context(), ref, in, thread.World{})
	require.NoError(w, err)
	if result.Receipt != nil {
		require.NoError(w, result.Receipt.Err())
	}
	return result.Family.View()
}

func (w *world) command(ref contracts.Ref, verb contracts.Verb, body string) contracts.Thread {
	w.Helper()
	cmd, no := contracts.ParseCommand(verb, []byte(body))
	require.Nil(w, no)
	return w.submit(ref, thread.Command{ID: rand.Text(), Verb: verb, Body: cmd})
}

func (w *world) send(ref contracts.Ref) contracts.Summary {
	w.Helper()
	return w.command(ref, contracts.VerbSend, `{"text": "hello", "agent": "shell"}`).Summary
}

// raise starts a thread whose agent asks n times at once.
func (w *world) raise(ref contracts.Ref, n int, command string) []contracts.Request {
	w.Helper()
	report := func(r wire.Report) contracts.Thread {
		r.Incarnation = "i1"
		return w.submit(ref, thread.Report{Node: "n1", Report: r})
	}
	report(wire.Report{Claim: &wire.Claim{Run: w.send(ref).Run, StopTimeout: time.Minute}})
	report(wire.Report{Epoch: 1, Number: 1, Items: []wire.Item{{Ready: &contracts.EnvironmentReady{Session: "s1"}}}})
	asks := make([]wire.Item, n)
	for i := range asks {
		ask := contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{Command: command}}
		asks[i].Asked = &contracts.RequestRaised{Waiting: contracts.Waiting{Wait: uint64(i) + 1}, Ask: ask}
	}
	open := report(wire.Report{Epoch: 1, Number: 2, Items: asks}).Requests
	require.Len(w, open, n)
	return open
}

func (w *world) ask(verb contracts.Verb, body string) string {
	w.Helper()
	reply, err := w.env.Bus.Conn.Request(contracts.ProjectSubject("web", verb), []byte(body), time.Minute)
	require.NoError(w, err)
	return string(reply.Data)
}

func answer[T any](w *world, verb contracts.Verb, body string) (page T) {
	w.Helper()
	reply := w.ask(verb, body)
	require.NotContains(w, reply, `"status":"refused"`)
	require.NoError(w, contracts.Unmarshal([]byte(reply), &page))
	return page
}

func (w *world) threads(body string) contracts.ThreadPage {
	w.Helper()
	return answer[contracts.ThreadPage](w, contracts.VerbThreads, body)
}

func (w *world) requests(body string) contracts.RequestPage {
	w.Helper()
	return answer[contracts.RequestPage](w, contracts.VerbRequests, body)
}

func (w *world) database() string { return filepath.Join(w.env.Data, "lists-1.db") }

// alter changes the first replica's database behind its back.
func (w *world) alter(statement string) {
	w.Helper()
	s, _, err := openDatabase(w.Context(), w.database(), 0)
	require.NoError(w, err)
	defer s.close()
	require.NoError(w, s.commit(w.Context(), func(tx *tx) { tx.exec(statement) }))
}
