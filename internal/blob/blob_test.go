package blob_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/natstest"
)

func TestAnObjectComesBackInItsProjectAlone(t *testing.T) {
	js, ctx := natstest.Bus(t, natstest.Server(t)).JS, t.Context()
	ref := contracts.Ref{Project: "p", Thread: "t"}
	for _, data := range [][]byte{{}, bytes.Repeat([]byte("past max_payload"), 1<<17)} {
		stored, err := blob.Put(ctx, js, ref, data)
		require.NoError(t, err)
		again, err := blob.Put(ctx, js, ref, data)
		require.NoError(t, err)
		require.Equal(t, stored, again)

		size, err := blob.Claim(ctx, js, ref, stored.Object)
		require.NoError(t, err)
		require.EqualValues(t, len(data), size)
		object, err := blob.Open(ctx, js, "p", stored.Object)
		require.NoError(t, err)
		back, err := io.ReadAll(object)
		require.NoError(t, err)
		require.NoError(t, object.Close())
		require.True(t, bytes.Equal(data, back))

		_, err = blob.Open(ctx, js, "other", stored.Object)
		require.ErrorIs(t, err, blob.ErrNotFound)
	}
	_, err := blob.Find(ctx, js, "p", "missing")
	require.ErrorIs(t, err, blob.ErrNotFound)
}
