package dispatch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestAFolderThatIsAbridgedStillShowsAsUnsaved(t *testing.T) {
	view := contracts.Thread{Folders: []contracts.Folder{{Unsaved: strings.Repeat("x", contracts.MaxReason)}, {}}}
	abridge(&view, 1)
	require.Equal(t, []contracts.Folder{{Unsaved: "…"}, {}}, view.Folders)
}
