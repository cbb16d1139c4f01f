package blob_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/residue"
)

// chunks is text, repeated until it takes more than one chunk.
func chunks(text string) io.Reader {
	return strings.NewReader(strings.Repeat(text, 300<<10/len(text)))
}

func TestWhatIsRemovedIsInNoFile(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	url := natstest.ServerIn(t, dir)
	js, lost := natstest.Bus(t, url).JS, natstest.Bus(t, url)
	ref := contracts.Ref{Project: "web", Thread: "a"}
	require.NoError(t, blob.Remove(ctx, js, "web", "a/x"), "the project has no store yet")

	// This one keeps the block's file alive.
	require.NoError(t, blob.Write(ctx, js, ref, "ab/x", chunks("another thread's")))
	require.NoError(t, blob.Write(ctx, js, ref, "a/x", chunks("secret: replaced")))
	require.Error(t, blob.Write(ctx, lost.JS, ref, "a/x", io.MultiReader(chunks("secret: cut off"), hook(lost.Conn.Close))))
	require.NoError(t, blob.Write(ctx, js, ref, "a/x", chunks("secret: current")))
	require.NoError(t, blob.Write(ctx, js, ref, "a/y", chunks("the sibling's")))
	require.Error(t, blob.Write(ctx, js, ref, "a/z", io.MultiReader(chunks("taken back"), iotest.ErrReader(errors.New("broken")))))
	require.Empty(t, residue.Of(t, "taken back", dir))

	require.NotEmpty(t, residue.Of(t, "secret: cut off", dir))
	for range 2 {
		require.NoError(t, blob.Remove(ctx, js, "web", "a/x"))
	}
	require.Empty(t, residue.Of(t, "secret: ", dir))
	require.Empty(t, residue.Of(t, `"a/x"`, dir), "a description has the digest of the content")
	require.NotEmpty(t, residue.Of(t, "the sibling's", dir))

	require.NoError(t, blob.Erase(ctx, js, ref))
	require.Empty(t, residue.Of(t, "the sibling's", dir))
	kept, err := blob.Open(ctx, js, "web", "ab/x")
	require.NoError(t, err)
	_, err = io.ReadAll(kept)
	require.NoError(t, err)
}

func TestSessionsAreErasedWithTheUploadsThatWereCutOff(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	url := natstest.ServerIn(t, dir)
	js, lost := natstest.Bus(t, url).JS, natstest.Bus(t, url)
	ref := contracts.Ref{Project: "web", Thread: "a"}
	require.NoError(t, blob.Checkpoints{JS: js, Ref: ref}.Put(ctx, "1", strings.NewReader("the files")))
	require.NoError(t, blob.Sessions{JS: js, Ref: ref}.Put(ctx, "1", strings.NewReader("secret: whole")))
	require.Error(t, blob.Sessions{JS: lost.JS, Ref: ref}.Put(ctx, "2", io.MultiReader(chunks("secret: cut off"), hook(lost.Conn.Close))))
	require.NotEmpty(t, residue.Of(t, "secret: cut off", dir))

	require.NoError(t, blob.Sessions{JS: js, Ref: ref}.Erase(ctx))
	require.Empty(t, residue.Of(t, "secret: ", dir))
	require.NotEmpty(t, residue.Of(t, "the files", dir))
}
