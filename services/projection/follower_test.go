package projection

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
)

func (w *world) publish(name, body string) {
	w.Helper()
	_, err := w.env.Bus.JS.Publish(w.Context(), contracts.EventsSubject(ref(name)), []byte(body))
	require.NoError(w, err)
}

// awaitThreads asks until a rebuild is over.
func (w *world) awaitThreads(want ...contracts.Summary) {
	w.Helper()
	require.EventuallyWithT(w, func(t *assert.CollectT) {
		reply, err := w.env.Bus.Conn.Request(contracts.ProjectSubject("web", contracts.VerbThreads), nil, time.Second)
		require.NoError(t, err)
		var page contracts.ThreadPage
		require.NoError(t, contracts.Unmarshal(reply.Data, &page))
		assert.Equal(t, want, page.Threads)
	}, 20*time.Second, 10*time.Millisecond)
}

func TestARestartGoesOnFromWhereItWas(t *testing.T) {
	w := newWorld(t)
	stop := w.start()
	gone := w.send(ref("gone"))
	w.send(ref("a"))
	require.Len(t, w.threads("").Threads, 2)
	stop()

	// Only a database that was kept still knows this commit.
	stream, err := w.env.Bus.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	require.NoError(t, stream.DeleteMsg(t.Context(), 1))
	a := w.send(ref("a"))
	w.start()
	assert.Equal(t, []contracts.Summary{a, gone}, w.threads("").Threads)
}

func TestAnUnusableDatabaseIsRebuilt(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"missing":     func(w *world) { require.NoError(w, os.RemoveAll(w.env.Data)) },
		"no database": func(w *world) { require.NoError(w, os.WriteFile(w.database(), bytes.Repeat([]byte("x"), 8192), 0o600)) },
		"truncated":   func(w *world) { require.NoError(w, os.Truncate(w.database(), 9000)) },
		"no progress": func(w *world) { w.alter(`DROP TABLE progress`) },
		"version":     func(w *world) { w.alter(`DELETE FROM families; UPDATE progress SET version = 'schema 0'`) },
		"stream":      func(w *world) { w.alter(`DELETE FROM families; UPDATE progress SET stream = 1`) },
		"ahead":       func(w *world) { w.alter(`DELETE FROM families; UPDATE progress SET sequence = 99`) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			stop := w.start()
			a := w.send(ref("a"))
			require.Len(t, w.threads("").Threads, 1)
			stop()
			spoil(w)
			w.start()
			assert.Equal(t, []contracts.Summary{a}, w.threads("").Threads)
		})
	}
}

func TestDamageFoundWhileRunningIsMended(t *testing.T) {
	w := newWorld(t)
	w.start()
	a := w.send(ref("a"))
	w.awaitThreads(a)
	w.alter(`UPDATE families SET summary = x'81'`)
	w.awaitThreads(a)
	w.alter(`UPDATE families SET state = x'81'`)
	w.awaitThreads(w.send(ref("a")))
}

func TestAStreamRecreatedWhileRunningIsFollowed(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.awaitThreads(w.send(ref("old")))

	stream, err := w.env.Bus.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	require.NoError(t, w.env.Bus.JS.DeleteStream(t.Context(), contracts.StreamEvents))
	_, err = w.env.Bus.JS.CreateStream(t.Context(), stream.CachedInfo().Config)
	require.NoError(t, err)
	w.awaitThreads(w.send(ref("new")))
}

func TestABrokenJournalAffectsItsFamilyAlone(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.raise(ref("broken"), 1, "ls")
	w.publish("broken", "not a commit")
	w.publish("never-created", "{}")
	open := w.raise(ref("sound"), 1, "ls")

	threads := w.threads("").Threads
	require.Len(t, threads, 2)
	assert.Empty(t, threads[0].Detail)
	assert.Contains(t, threads[1].Detail, journal.ErrBroken.Error())
	assert.Equal(t, open, w.requests("").Requests)
}

func TestANewerFormatEndsTheService(t *testing.T) {
	w := newWorld(t)
	w.publish("a", `{"v": 999}`)
	w.env.Ready = func() {}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	assert.ErrorIs(t, Run(ctx, w.env), journal.ErrNewerFormat)
}

func TestReplicasWithOneDataFolderHaveADatabaseEach(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.start()
	for range 20 {
		sent := w.send(ref("a"))
		require.Equal(t, []contracts.Summary{sent}, w.threads("").Threads)
	}
	assert.FileExists(t, filepath.Join(w.env.Data, "lists-2.db"))
}

func TestAReplicaThatCannotCatchUpSaysHowFarBehindItIs(t *testing.T) {
	w := newWorld(t)
	w.send(ref("a"))
	w.send(ref("b"))
	stalled, err := openFollower(t.Context(), w.env, filepath.Join(t.TempDir(), "lists.db"), nil)
	require.NoError(t, err)
	defer stalled.db.close()
	assert.ErrorContains(t, stalled.catchUp(t.Context()), "busy: the lists are 2 commits behind")
}
