package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/verify"
)

var quiet = slog.New(slog.DiscardHandler)

// cluster is a real server, whose journals the test writes as dispatch would.
type cluster struct {
	*bus.Bus
	t       *testing.T
	journal *journal.Journal
}

func newCluster(t *testing.T) cluster {
	t.Helper()
	b := natstest.Bus(t, natstest.Server(t))
	c := cluster{b, t, journal.New(b, quiet)}
	t.Cleanup(c.journal.Wait)
	return c
}

func named(thread string) contracts.Ref { return contracts.Ref{Project: "web", Thread: thread} }

func (c cluster) do(name, id string, verb contracts.Verb, body string) contracts.Receipt {
	c.t.Helper()
	command, no := contracts.ParseCommand(verb, []byte(body))
	require.Nil(c.t, no)
	result, err := c.journal.Submit(c.t.Context(), named(name), thread.Command{ID: id, Verb: verb, Body: command}, thread.World{})
	require.NoError(c.t, err)
	return *result.Receipt
}

func (c cluster) send(name, id string) contracts.Receipt {
	return c.do(name, id, contracts.VerbSend, `{"text":"hello","agent":"shell"}`)
}

func (c cluster) put(name, content string) string {
	c.t.Helper()
	stored, err := blob.Put(c.t.Context(), c.JS, named(name), []byte(content))
	require.NoError(c.t, err)
	return stored.Object
}

func (c cluster) read(object string) string {
	c.t.Helper()
	from, err := blob.Open(c.t.Context(), c.JS, "web", object)
	require.NoError(c.t, err)
	content, err := io.ReadAll(from)
	require.NoError(c.t, err)
	return string(content)
}

func (c cluster) grants() bus.Bucket[contracts.Grant] {
	return bus.NewBucket[contracts.Grant](c.Bus, bus.BucketGrants)
}

func (c cluster) take() []byte {
	c.t.Helper()
	var file bytes.Buffer
	_, err := Take(c.t.Context(), c.Bus, &file)
	require.NoError(c.t, err)
	return file.Bytes()
}

func (c cluster) restore(file []byte) (Outcome, error) {
	c.t.Helper()
	archive, err := Open(bytes.NewReader(file))
	require.NoError(c.t, err)
	return archive.Restore(c.t.Context(), c.Bus)
}

func (c cluster) family(name string) *thread.Family {
	c.t.Helper()
	state, err := journal.New(c.Bus, quiet).Load(c.t.Context(), named(name))
	require.NoError(c.t, err)
	return state.Family
}

func restored(t *testing.T, file []byte) cluster {
	t.Helper()
	c := newCluster(t)
	_, err := c.restore(file)
	require.NoError(t, err)
	report, err := verify.Deployment(t.Context(), c.Conn, verify.Options{Grace: time.Millisecond})
	require.NoError(t, err)
	require.Empty(t, report.Violations)
	for _, owed := range report.Overdue {
		require.NotContains(t, owed.Detail, "dispatch does not answer", "no tick waits to mend it")
	}
	return c
}

func TestEarlierBackupsAreRestored(t *testing.T) {
	const file = "testdata/backups.txt"
	if name := fmt.Sprint("format ", version); !slices.ContainsFunc(fixture.Read(t, file), func(e fixture.Entry) bool { return e.Name == name }) {
		c := newCluster(t)
		c.send("a", "m1")
		require.NoError(t, blob.Write(t.Context(), c.JS, named("a"), "a/notes", strings.NewReader("notes")))
		require.NoError(t, c.grants().Set(t.Context(), "web.project.shell.f", 0, &contracts.Grant{ID: "g1", Scope: contracts.ScopeProject}))
		fixture.Add(t, file, name, fixture.Entry{Name: name, Bytes: string(c.take())})
	}
	for _, earlier := range fixture.Read(t, file) {
		c := restored(t, []byte(earlier.Bytes))
		root := c.family("a").Threads[0]
		require.True(t, root.Held)
		require.Equal(t, "hello", root.Queue[0].Text)
		require.Equal(t, "notes", c.read("a/notes"))
		grant, err := c.grants().Get(t.Context(), "web.project.shell.f")
		require.NoError(t, err)
		require.Equal(t, "g1", grant.ID)
	}
}

func TestIdsKeepTheirReceiptsFromBeforeASnapshot(t *testing.T) {
	old := newCluster(t)
	first := old.send("a", "m1")
	for n := range 300 {
		old.do("a", fmt.Sprint("e", n), contracts.VerbEdit, `{"message":"m1","text":"other"}`)
	}
	old.journal.Wait()
	c := restored(t, old.take())
	require.Equal(t, first, c.send("a", "m1"))
	require.Len(t, c.family("a").Threads[0].Queue, 1)
}

func TestARedactedThreadIsRestoredWithoutItsTextAndADeletedOneWithItsSpend(t *testing.T) {
	old, ctx := newCluster(t), t.Context()
	for _, name := range []string{"redacted", "deleted"} {
		old.send(name, "m1")
		old.do(name, "s1", contracts.VerbStop, `{}`)
	}
	old.do("deleted", "d1", contracts.VerbDelete, `{}`)
	require.NoError(t, old.journal.Erase(ctx, named("deleted")))
	redact := thread.Command{ID: "x", Verb: contracts.VerbRedact, Body: &contracts.Redact{Message: "m1"}, Selection: thread.Selection{
		Redaction: contracts.Redaction{Events: []contracts.EventRange{{First: 1, Last: 2}}}, Messages: []string{"m1"}, Through: old.family("redacted").Seq,
	}}
	pending, err := old.journal.Submit(ctx, named("redacted"), redact, thread.World{})
	require.NoError(t, err)
	require.NoError(t, old.journal.Redact(ctx, pending.State))

	c := restored(t, old.take())
	require.Equal(t, contracts.Erased, c.family("redacted").View().Title)
	last, err := c.Last(ctx, contracts.StreamEvents, contracts.EventsSubject(named("deleted")))
	require.NoError(t, err)
	remains, err := journal.Decode(last.Data)
	require.NoError(t, err)
	require.Len(t, remains.Remains.Runs, 1)
}

// meddler runs a function once so many bytes of a backup have been written.
type meddler struct {
	bytes.Buffer
	after  int
	meddle func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.Len() > m.after && m.meddle != nil {
		m.meddle()
		m.meddle = nil
	}
	return m.Buffer.Write(p)
}

func TestWhatChangesDuringABackup(t *testing.T) {
	old, ctx := newCluster(t), t.Context()
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	old.send("doomed", "m1")
	old.do("doomed", "s1", contracts.VerbStop, `{}`)
	old.put("doomed", string(noise))
	old.send("kept", "m1")
	kept := old.put("kept", string(noise))

	file := &meddler{after: 100 << 10, meddle: func() {
		require.Equal(t, contracts.Accepted, old.do("doomed", "d1", contracts.VerbDelete, `{}`).Status)
		require.NoError(t, old.journal.Erase(ctx, named("doomed")))
		require.NoError(t, blob.Erase(ctx, old.JS, named("doomed")))
		old.send("kept", "m2")
		old.send("late", "m1")
		require.NoError(t, old.grants().Set(ctx, "web.thread.late.shell.f", 0, &contracts.Grant{Ref: named("late"), Scope: contracts.ScopeThread}))
	}}
	summary, err := Take(ctx, old.Bus, file)
	require.NoError(t, err)
	require.Equal(t, Summary{TakenAt: summary.TakenAt, Threads: 1, Commits: 5, Objects: 1}, summary)

	c := restored(t, file.Bytes())
	require.Equal(t, contracts.CodeDeleted, c.send("doomed", "m9").Code)
	require.Len(t, c.family("kept").Threads[0].Queue, 1)
	require.False(t, c.family("late").Exists())
	require.True(t, string(noise) == c.read(kept))
	objects, err := blob.List(ctx, c.JS, "web")
	require.NoError(t, err)
	require.Equal(t, []string{kept}, objects)
	grants, err := c.grants().List(ctx, ">")
	require.NoError(t, err)
	require.Empty(t, grants)
}

func TestAFileThatIsNotWholeIsRefused(t *testing.T) {
	old := newCluster(t)
	old.send("a", "m1")
	old.put("a", "notes")
	whole := old.take()
	refuse := func(file []byte) error {
		_, err := Open(bytes.NewReader(file))
		require.ErrorIs(t, err, ErrUnusable)
		return err
	}
	for n := range whole {
		_ = refuse(whole[:n])
	}
	for _, at := range []int{0, len(whole) / 2, len(whole) - 6} {
		flipped := slices.Clone(whole)
		flipped[at] ^= 1
		_ = refuse(flipped)
	}
	_ = refuse(slices.Concat(whole, []byte("more")))
	require.ErrorContains(t, refuse(bytes.Replace(whole, []byte("backup 1"), []byte("backup 2"), 1)), "it has format 2")
}

func TestOnlyAnUnusedClusterIsFilled(t *testing.T) {
	old, c := newCluster(t), newCluster(t)
	old.send("a", "m1")
	file := old.take()
	_, err := old.restore(file)
	require.ErrorIs(t, err, ErrNotEmpty)
	require.NotNil(t, old.family("a").Threads[0].Run)

	dispatch, err := micro.AddService(c.Conn, micro.Config{Name: "belay", Version: "1.0.0"})
	require.NoError(t, err)
	_, err = c.restore(file)
	require.ErrorIs(t, err, ErrInUse)
	require.NoError(t, dispatch.Stop())

	c = newCluster(t)
	require.NoError(t, bus.NewBucket[contracts.Node](c.Bus, contracts.BucketNodes).Set(t.Context(), "n1", 0, &contracts.Node{Name: "n1"}))
	_, err = c.restore(file)
	require.ErrorIs(t, err, ErrInUse)
}

func TestAnInterruptedRestoreHoldsTheServicesUntilItIsRepeated(t *testing.T) {
	old, c, ctx := newCluster(t), newCluster(t), t.Context()
	old.send("a", "m1")
	file := old.take()
	_, err := c.JS.CreateConsumer(ctx, contracts.StreamEvents, jetstream.ConsumerConfig{Durable: "webhook"})
	require.NoError(t, err)
	archive, err := Open(bytes.NewReader(file))
	require.NoError(t, err)
	require.NoError(t, lockCluster(ctx, c.Bus))
	require.NoError(t, archive.load(ctx, c.Bus))

	conn, err := nats.Connect(c.Conn.ConnectedUrl())
	require.NoError(t, err)
	defer conn.Close()
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	// It logs its second failure.
	_, err = bus.Open(brief, conn, 1, slog.New(slog.NewTextHandler(&meddler{after: -1, meddle: cancel}, nil)))
	require.ErrorIs(t, err, bus.ErrRestoring)
	_, err = Take(ctx, c.Bus, io.Discard)
	require.ErrorIs(t, err, bus.ErrRestoring)

	_, err = c.restore(file)
	require.NoError(t, err)
	require.Nil(t, c.family("a").Threads[0].Run)
	_, err = bus.Open(ctx, conn, 1, quiet)
	require.NoError(t, err)
	_, err = c.JS.Consumer(ctx, contracts.StreamEvents, "webhook")
	require.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
}
