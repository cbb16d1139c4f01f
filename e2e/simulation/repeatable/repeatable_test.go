package repeatable

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

func TestTheEditsStillFit(t *testing.T) {
	goroot, err := ask(t.Context(), "env", "GOROOT")
	require.NoError(t, err)
	require.NoError(t, overlay.New().Apply(filepath.Join(goroot, "src"), goEdits))
	require.NoError(t, overlay.New().Apply("../../..", scale))
}
