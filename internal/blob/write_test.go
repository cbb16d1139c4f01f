package blob_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/natstest"
)

// hook is an empty reader that runs a function.
type hook func()

func (h hook) Read([]byte) (int, error) {
	h()
	return 0, io.EOF
}

func TestEraseFindsWhatAnUploadLeftWhenItWasCutOff(t *testing.T) {
	url, ctx := natstest.Server(t), t.Context()
	b, lost := natstest.Bus(t, url), natstest.Bus(t, url)
	ref, other := contracts.Ref{Project: "web", Thread: "a"}, contracts.Ref{Project: "web", Thread: "ab"}
	data := make([]byte, 600<<10)
	_, _ = rand.Read(data)
	messages := func() uint64 {
		stream, err := b.JS.Stream(ctx, "OBJ_"+contracts.BlobBucket("web"))
		require.NoError(t, err)
		return stream.CachedInfo().State.Msgs
	}

	kept, err := blob.Put(ctx, b.JS, other, data)
	require.NoError(t, err)
	before := messages()
	require.Error(t, blob.Write(ctx, b.JS, ref, "a/x", io.MultiReader(bytes.NewReader(data), iotest.ErrReader(errors.New("broken")))))
	require.Equal(t, before, messages(), "a writer that is still connected takes its chunks back")
	require.Error(t, blob.Write(ctx, lost.JS, ref, "a/x", io.MultiReader(bytes.NewReader(data), hook(lost.Conn.Close))))
	require.Greater(t, messages(), before)

	require.NoError(t, blob.Erase(ctx, b.JS, ref))
	require.Equal(t, before, messages())
	store, err := b.JS.ObjectStore(ctx, contracts.BlobBucket("web"))
	require.NoError(t, err)
	read, err := store.GetBytes(ctx, kept.Object)
	require.NoError(t, err, "the client library reads what Write has stored")
	require.True(t, bytes.Equal(data, read))
}

func TestEraseRemovesWhatAnotherProgramStoredUnderTheThreadsName(t *testing.T) {
	js, ctx := natstest.Bus(t, natstest.Server(t)).JS, t.Context()
	ref := contracts.Ref{Project: "web", Thread: "a"}
	_, err := blob.Put(ctx, js, ref, []byte("ours"))
	require.NoError(t, err)
	store, err := js.ObjectStore(ctx, contracts.BlobBucket(ref.Project))
	require.NoError(t, err)
	_, err = store.PutString(ctx, "a/plan.txt", "theirs")
	require.NoError(t, err)

	require.NoError(t, blob.Erase(ctx, js, ref))
	status, err := store.Status(ctx)
	require.NoError(t, err)
	require.Zero(t, status.Size())
}
