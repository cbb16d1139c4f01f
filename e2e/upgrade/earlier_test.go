package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/fixture"
)

// lasting pauses a run at its first pending request, which outlives every release.
const lasting = "{approval: {park_after: 0s, expire_after: 36500d}, execution: {node: first}}"

// retried are sent again after the upgrade, and must get their first receipts.
var retried = []struct{ subject, body string }{
	{"belay.api.default.held.send", `{"id":"m2","text":"then this","mode":"queue"}`},
	{"belay.api.default.held.stop", `{"id":"s1","actor":"ana"}`},
	{"belay.api.default.held.remove", `{"id":"refused","message":"none"}`},
	{"belay.api.default.held.schedule", `{"id":"far","text":"wake up","at":"2999-01-01 09:00","zone":"Europe/Paris"}`},
}

// rewoundQuery is about a thread that no store of the first format has.
const rewoundQuery = "belay.api.default.rewound.get"

var queries = []string{
	"belay.api.default.held.get", "belay.api.default.paused.get", "belay.api.default.family.get", "belay.api.default.held.schedules",
	rewoundQuery, "belay.project.default.requests", "belay.project.default.grants", "belay.project.default.audit",
}

func TestTheStoreOfAnEarlierReleaseIsContinued(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/store-*.txt")
	require.NoError(t, err)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) { continueStore(t, fixture.Read(t, file)) })
	}
	if file := fmt.Sprintf("testdata/store-%d.txt", contracts.FormatVersion); !slices.Contains(files, file) {
		fixture.Add(t, file, "this format", writeStore(t)...)
	}
}

func TestTheStoreOfThisReleaseIsContinued(t *testing.T) {
	t.Parallel()
	continueStore(t, writeStore(t))
}

// writeStore returns what a deployment has stored, and what it answered last.
func writeStore(t *testing.T) (answers []fixture.Entry) {
	t.Helper()
	d := harness.Start(t, harness.Options{Config: lasting, Puppet: puppet.Traits{Resume: true}})
	d.Node.Stop() // The id that it gave its folder has the host's name.
	require.NoError(t, os.WriteFile(filepath.Join(d.Node.Data, "execution", "id"), []byte("folder"), 0o600))
	d.Node.Start()

	family := d.Thread("family", "puppet")
	family.Send("delegate")
	parent := d.Puppet.Turn()
	parent.Update(puppet.Call("busy", "ls")) // A working call keeps the run from pausing.
	parent.Ask("c1", "make test")
	family.AwaitPending("q1")
	family.Do(&contracts.Answer{Header: contracts.Header{Actor: "ana"}, Request: "q1", Decision: contracts.Allow, Remember: contracts.ScopeProject})
	tools := parent.Tools()
	tools.StartTask("puppet", "count")
	task := d.Puppet.Turn()
	task.Say("seven")
	task.End()
	tools.Tasks("wait_task", puppet.Object{"task": "c1"})()
	parent.Spawn("look around").End()
	parent.End()
	family.RequireEnd("r1", contracts.RunCompleted)

	paused := d.Thread("paused", "puppet")
	paused.Send("install it")
	d.Puppet.Turn().Ask("c1", "make install")
	paused.RequireEnd("r1", contracts.RunPaused)

	held := d.Thread("held", "puppet")
	held.Send("first this")
	d.Puppet.Turn()
	for _, c := range retried {
		answers = append(answers, ask(t, d, c.subject, c.body))
	}
	held.Await("stop.settled")

	rewound := d.Thread("rewound", "puppet")
	for n, text := range []string{"keep this", "forget this"} {
		rewound.Send(text)
		d.Puppet.Turn().End()
		rewound.RequireEnd(fmt.Sprint("r", n+1), contracts.RunCompleted)
	}
	rewound.Do(&contracts.Rewind{Run: "r1"})
	rewound.Await("thread.rewound")
	rewound.Do(&contracts.Archive{Discard: true})
	rewound.Await("thread.moved")

	d.Node.Stop()
	for _, subject := range queries {
		answers = append(answers, ask(t, d, subject, "{}"))
	}
	d.Dispatch.Stop()
	return append(fixture.Dump(t, d.JS), answers...)
}

func ask(t *testing.T, d *harness.Deployment, subject, body string) fixture.Entry {
	t.Helper()
	reply, err := d.Conn.Request(subject, []byte(body), harness.Patience)
	require.NoError(t, err, subject)
	return fixture.Entry{Name: "answer " + subject + " " + body, Bytes: string(reply.Data)}
}

func continueStore(t *testing.T, store []fixture.Entry) {
	t.Helper()
	d := harness.Start(t, harness.Options{Config: lasting, Puppet: puppet.Traits{Resume: true}})
	services := []*harness.Service{d.Node, d.Approval, d.Projection, d.Dispatch}
	for _, s := range services {
		s.Stop()
	}
	fixture.Restore(t, d.JS, store)
	for _, s := range services {
		s.Start()
	}

	// The queries come last, and so also show that the retries changed nothing.
	for _, old := range store {
		if request, ok := strings.CutPrefix(old.Name, "answer "); ok {
			subject, body, _ := strings.Cut(request, " ")
			fixture.Keeps(t, old.Name, []byte(old.Bytes), []byte(ask(t, d, subject, body).Bytes))
		}
	}
	require.Len(t, d.Thread("family", "").Get().Children, 2)

	paused := d.Thread("paused", "puppet")
	keepFolder(t, d, paused)
	paused.Answer("q1", contracts.Allow)
	turn := d.Puppet.Turn()
	require.Equal(t, "session-3", turn.Session)
	require.Contains(t, turn.Text(), "make install")
	require.Equal(t, "allow", turn.Ask("c2", "make install").Outcome(), "the answer covers the call of the paused run")
	require.Equal(t, "allow", turn.Ask("c3", "make test").Outcome(), "the grant covers its call")
	turn.End()
	paused.RequireEnd("r2", contracts.RunCompleted)

	held := d.Thread("held", "puppet")
	require.Equal(t, []string{"then this"}, held.Queue())
	held.Do(new(contracts.Resume))
	turn = d.Puppet.Turn()
	require.Contains(t, turn.Text(), "then this")
	turn.End()
	held.RequireEnd("r2", contracts.RunCompleted)

	if slices.ContainsFunc(store, func(e fixture.Entry) bool { return strings.Contains(e.Name, rewoundQuery) }) {
		continueRewound(t, d)
	}
}

func continueRewound(t *testing.T, d *harness.Deployment) {
	t.Helper()
	rewound := d.Thread("rewound", "puppet")
	rewound.Do(new(contracts.Unarchive))
	rewound.Send("go on")
	turn := d.Puppet.Turn()
	require.Contains(t, turn.Content[0].Text, "keep this")
	require.NotContains(t, turn.Content[0].Text, "forget this")
	turn.End()
	rewound.RequireEnd("r3", contracts.RunCompleted)
}

// keepFolder puts a thread's folder where the earlier node had it, as an upgrade leaves it.
func keepFolder(t *testing.T, d *harness.Deployment, thread *harness.Thread) {
	t.Helper()
	_, folder, found := strings.Cut(harness.Await[*contracts.EnvironmentReady](thread).Workspace, "/execution/")
	require.True(t, found)
	require.NoError(t, os.MkdirAll(filepath.Join(d.Node.Data, "execution", folder), 0o700))
}
