package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// To catch them all takes minutes. This much keeps them in step with the source.
func TestEveryFaultStillFitsAndCompiles(t *testing.T) {
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	source, err := switches(root, faults)
	require.NoError(t, err)
	planted, err := source.Write(t.TempDir())
	require.NoError(t, err)

	build := exec.CommandContext(t.Context(), "go", "build", planted, "./services/dispatch", "./services/execution")
	build.Dir = root
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
