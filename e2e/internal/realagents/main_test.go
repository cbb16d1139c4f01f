//go:build linux

package realagents

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(stageVariable) == "" {
		_ = os.Setenv("OUTSIDE_SECRET", "1")
		_ = os.Setenv("OUTSIDE_KEPT", "1")
	}
	os.Exit(Isolate(m.Run, "OUTSIDE_KEPT"))
}
