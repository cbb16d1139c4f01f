package orphans_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/residue"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/orphans"
)

type store struct {
	orphans.Sweeper
	t        testing.TB
	url, dir string
}

func newStore(tb testing.TB) store {
	tb.Helper()
	dir, log := tb.TempDir(), slog.New(slog.DiscardHandler)
	url := natstest.ServerIn(tb, dir)
	b := natstest.Bus(tb, url)
	j := journal.New(b, log)
	tb.Cleanup(j.Wait)
	return store{orphans.Sweeper{Bus: b, Journal: j, Log: log}, tb, url, dir}
}

func named(name string) contracts.Ref { return contracts.Ref{Project: "web", Thread: name} }

func (s store) do(name string, c contracts.Command) {
	s.t.Helper()
	result, err := s.Journal.Submit(s.t.Context(), named(name), thread.Command{ID: rand.Text(), Verb: c.Verb(), Body: c}, thread.World{})
	require.NoError(s.t, err)
	require.NoError(s.t, result.Receipt.Err())
}

// send claims nothing, as a dispatch of an earlier release would not.
func (s store) send(name string, objects ...string) {
	s.t.Helper()
	send := &contracts.Send{Text: "hello", Setup: contracts.Setup{Agent: "shell"}}
	for _, object := range objects {
		send.Attachments = append(send.Attachments, contracts.Attachment{Object: object})
	}
	s.do(name, send)
}

func (s store) offer(name, content string) string {
	s.t.Helper()
	stored, err := blob.Offer(s.t.Context(), s.Bus.JS, named(name), []byte(content), func(int) error { return nil })
	require.NoError(s.t, err)
	return stored.Object
}

func (s store) put(name, content string) string {
	s.t.Helper()
	stored, err := blob.Put(s.t.Context(), s.Bus.JS, named(name), []byte(content))
	require.NoError(s.t, err)
	return stored.Object
}

func (s store) write(object, content string) string {
	s.t.Helper()
	require.NoError(s.t, blob.Write(s.t.Context(), s.Bus.JS, named("any"), object, strings.NewReader(content)))
	return object
}

func (s store) claim(name, object string) string {
	s.t.Helper()
	_, err := blob.Claim(s.t.Context(), s.Bus.JS, named(name), object)
	require.NoError(s.t, err)
	return object
}

// requireOnly also reads the objects, which checks their digests.
func (s store) requireOnly(objects ...string) {
	s.t.Helper()
	names, err := blob.List(s.t.Context(), s.Bus.JS, "web")
	require.NoError(s.t, err)
	require.ElementsMatch(s.t, objects, names)
	for _, object := range objects {
		content, err := blob.Open(s.t.Context(), s.Bus.JS, "web", object)
		require.NoError(s.t, err)
		_, err = io.ReadAll(content)
		require.NoError(s.t, err)
	}
}

// hook is an empty reader that runs a function.
type hook func()

func (h hook) Read([]byte) (int, error) {
	h()
	return 0, io.EOF
}

func chunk(text string) io.Reader { return strings.NewReader(strings.Repeat(text, 300<<10/len(text))) }

var commit = strings.Repeat("a", 40)

func TestASweepRemovesOrphansAndNothingElse(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	attached, fromABackup := s.offer("a", "attached"), s.put("never", "named by another thread")
	s.send("a", attached, fromABackup)
	s.offer("a", "both an attachment and an output")
	needed := []string{
		attached, fromABackup, s.put("a", "an output"), s.put("a", "both an attachment and an output"),
		s.claim("a", s.offer("never", "claimed for another thread")),
		s.write(contracts.CheckpointObject("a", commit), "a checkpoint"), s.write("a/commits/7", "a redacted commit"),
		s.write(contracts.SessionObject("a", strings.Repeat("a", 64)), "a session"),
		s.write("uploads/plan.txt", "another program's, from a backup"), s.write("plan.txt", "the same"),
	}
	s.offer("a", "orphan: never named")
	s.claim("a", s.offer("a", "orphan: its send was refused"))
	s.offer("never", "orphan: of no thread")
	s.put("never", "orphan: from a backup")
	s.write(contracts.CheckpointObject("never", commit), "orphan: of a fork")
	s.write(contracts.SessionObject("never", strings.Repeat("a", 64)), "orphan: a fork's session")
	s.write("never/transcripts/a.3", "orphan: of a fork")
	s.write("never/transcripts/a.3.x1", "orphan: of a fork after a redaction")
	lost := natstest.Bus(t, s.url)
	require.Error(t, blob.Write(ctx, lost.JS, named("a"), "a/x", io.MultiReader(chunk("orphan: cut off"), hook(lost.Conn.Close))))
	s.send("deleted")
	s.do("deleted", new(contracts.Stop))
	s.do("deleted", new(contracts.Delete))
	needed = append(needed, s.offer("deleted", "left to the erasure"))

	require.NoError(t, s.Sweep(ctx, time.Now().Add(-time.Hour)))
	require.NotEmpty(t, residue.Of(t, "orphan: of no thread", s.dir), "its time is not over")

	// The sweep comes in the middle of an upload, and after another's last chunk.
	before := time.Now()
	needed = append(needed, s.offer("never", "young"), "a/slow")
	require.NoError(t, blob.Write(ctx, s.Bus.JS, named("a"), "a/slow", io.MultiReader(chunk("slow"), hook(func() { before = time.Now() }), chunk("slow"),
		hook(func() { s.offer("never", "young"); require.NoError(t, s.Sweep(ctx, before)) }))))
	s.requireOnly(needed...)
	require.Empty(t, residue.Of(t, "orphan: ", s.dir))
	erasure, err := s.Bus.Last(ctx, contracts.StreamRuns, wire.ErasureSubject(named("deleted")))
	require.NoError(t, err)
	require.NotNil(t, erasure)
}

func TestASweepGoesOnWhereTheLastEnded(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	s.send("a")
	kept := s.put("a", "an output")
	// The page ends between this object's chunk and its description.
	var before time.Time
	require.NoError(t, blob.Write(ctx, s.Bus.JS, named("a"), "a/x", io.MultiReader(strings.NewReader(strings.Repeat("x", 256<<10)), hook(func() { before = time.Now() }))))
	require.NoError(t, s.Sweep(ctx, before))
	s.offer("a", "never named")
	require.NoError(t, s.Sweep(ctx, time.Now()))
	s.requireOnly(kept, "a/x")

	left, err := blob.NewSweep(ctx, s.Bus.JS, "web", time.Now())
	require.NoError(t, err)
	require.Nil(t, left)
}

func TestASweepSparesWhatIsRenewedAfterItHasJudged(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	copies := blob.Copies{Checkpoints: blob.Checkpoints{JS: s.Bus.JS, Ref: named("a")}}
	uploaded, sent, output := s.offer("a", "uploaded again"), s.offer("a", "sent"), s.offer("a", "put out")
	copied, late := s.write(contracts.CheckpointObject("a", commit), "copied again"), s.offer("a", "too late")
	sweep, err := blob.NewSweep(ctx, s.Bus.JS, "web", time.Now())
	require.NoError(t, err)
	page, err := sweep.Next(ctx)
	require.NoError(t, err)
	require.Len(t, page.Objects, 5)

	s.offer("a", "uploaded again")
	s.claim("a", sent)
	s.put("a", "put out")
	require.NoError(t, copies.Put(ctx, commit, strings.NewReader("copied again")))
	for _, o := range page.Objects {
		removed, err := sweep.Remove(ctx, o)
		require.NoError(t, err)
		require.Equal(t, o.Name == late, removed, o.Name)
	}
	_, err = blob.Claim(ctx, s.Bus.JS, named("a"), late)
	require.ErrorIs(t, err, blob.ErrNotFound)
	s.offer("a", "too late")
	require.NoError(t, sweep.Done(ctx, page))
	s.requireOnly(uploaded, sent, output, copied, late)
}

func TestASweepWaitsForASendInTheInbox(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	attached := s.offer("a", "attached")
	s.offer("a", "never named")
	waiting, err := s.Bus.Publish(ctx, &nats.Msg{Subject: contracts.CommandSubject(named("a"), contracts.VerbSend)})
	require.NoError(t, err)
	looks, err := s.Bus.Conn.SubscribeSync(jetstream.DefaultAPIPrefix + "STREAM.MSG.GET." + contracts.StreamInbox)
	require.NoError(t, err)

	swept := make(chan error, 1)
	go func() { swept <- s.Sweep(ctx, time.Now()) }()
	for range 4 {
		_, err := looks.NextMsg(time.Minute)
		require.NoError(t, err)
	}
	s.send("a", attached)
	require.NoError(t, s.Bus.ShredMsg(ctx, contracts.StreamInbox, waiting))
	require.NoError(t, <-swept)
	s.requireOnly(attached)
}

// BenchmarkFirstSweep has an attachment and an output for each thread.
func BenchmarkFirstSweep(b *testing.B) {
	s := newStore(b)
	for i := range b.N {
		name := fmt.Sprint("t", i)
		s.send(name, s.offer(name, "attached"))
		s.put(name, "an output")
	}
	s.Journal = journal.New(bus.Over(s.Bus.JS), s.Log)
	b.ResetTimer()
	require.NoError(b, s.Sweep(b.Context(), time.Now()))
}
