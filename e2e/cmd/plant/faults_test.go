package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

// Planting them one at a time takes minutes. This much keeps them in step with the source.
func TestEveryFaultStillFitsItsFileAndCompiles(t *testing.T) {
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	var edits []overlay.Edit
	for _, f := range faults {
		edits = append(edits, f.Edit)
	}
	planted, err := overlay.Write(t.TempDir(), overlay.Under(root, edits))
	require.NoError(t, err)

	build := exec.CommandContext(t.Context(), "go", "build", planted, "./services/dispatch", "./services/execution")
	build.Dir = root
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
