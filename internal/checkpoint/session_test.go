package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/checkpoint"
)

type copies map[string][]byte

func (c copies) Open(_ context.Context, id string) (io.ReadCloser, error) {
	if c[id] == nil {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(c[id])), nil
}

func (c copies) Has(_ context.Context, id string) (bool, error) { return c[id] != nil, nil }

func (c copies) Put(_ context.Context, id string, content io.Reader) (err error) {
	c[id], err = io.ReadAll(content)
	return err
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return content
}

func TestASavedSessionCostsLittleMoreThanItsTurnAndComesBackAtEachPoint(t *testing.T) {
	store, files := copies{}, map[string][]byte{"record": noise(100_000), "gone": noise(10)}
	var mark checkpoint.SessionMark
	points, wholes := map[string]map[string][]byte{}, 0
	for turn := range 70 {
		files = maps.Clone(files)
		files["record"] = slices.Concat(files["record"], noise(500))
		if turn == 5 {
			delete(files, "gone")
			files["record"] = files["record"][:90_000]
		}
		session := checkpoint.Session{ID: "s", Dir: "/w", Files: files}
		next, err := checkpoint.SaveSession(t.Context(), store, session, mark)
		require.NoError(t, err)
		if len(store[next.Copy]) > 6000 {
			wholes++
		}
		mark, err = checkpoint.SaveSession(t.Context(), nil, session, next)
		require.NoError(t, err)
		require.Equal(t, next, mark, "an unchanged session was stored again")
		points[mark.Copy] = files
	}
	assert.Equal(t, 2, wholes)

	for id, files := range points {
		fork := copies{}
		require.NoError(t, checkpoint.CopySession(t.Context(), store.Open, fork, id))
		session, loaded, err := checkpoint.LoadSession(t.Context(), fork.Open, id)
		require.NoError(t, err)
		require.Equal(t, checkpoint.Session{ID: "s", Dir: "/w", Files: files}, session)
		require.Len(t, fork, loaded.Links)
		if id == mark.Copy {
			assert.Equal(t, mark, loaded)
		}
	}
}

func TestASessionWithADamagedOrMissingPartIsRefused(t *testing.T) {
	store, record := copies{}, noise(20_000)
	save := func(size int, since checkpoint.SessionMark) checkpoint.SessionMark {
		mark, err := checkpoint.SaveSession(t.Context(), store, checkpoint.Session{Files: map[string][]byte{"a": record[:size]}}, since)
		require.NoError(t, err)
		return mark
	}
	first := save(10_000, checkpoint.SessionMark{})
	second, other := save(20_000, first), save(15_000, checkpoint.SessionMark{})
	for _, damage := range [][]byte{store[first.Copy][:100], store[other.Copy], nil} {
		store[first.Copy] = damage
		_, _, err := checkpoint.LoadSession(t.Context(), store.Open, second.Copy)
		require.ErrorContains(t, err, first.Copy)
		require.Error(t, checkpoint.CopySession(t.Context(), store.Open, copies{}, second.Copy))
	}
}
