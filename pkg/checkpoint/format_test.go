package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/fixture"
)

func TestTheCheckpointsOfAnEarlierReleaseAreRead(t *testing.T) {
	const file = "testdata/chain.txt"
	stored := fixture.Read(t, file)
	if len(stored) == 0 {
		store, commits := chain(t, 3)
		for _, commit := range commits {
			bundle, err := os.ReadFile(filepath.Join(string(store), commit))
			require.NoError(t, err)
			stored = append(stored, fixture.Entry{Name: commit, Bytes: string(bundle)})
		}
		fixture.Add(t, file, "a chain", stored...)
	}

	store := Folder(t.TempDir())
	for _, e := range stored {
		require.NoError(t, store.Put(t.Context(), e.Name, strings.NewReader(e.Bytes)))
	}
	for from, want := range map[string]string{"": "+a line\n+version 2\n", stored[1].Name: "-version 1\n+version 2\n"} {
		var patch strings.Builder
		require.NoError(t, Patch(t.Context(), &patch, store.Open, span(from, stored[2].Name)))
		assert.Contains(t, patch.String(), want)
	}
}
