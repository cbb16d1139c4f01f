//go:build linux

package agents

import (
	"os"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestMain(m *testing.M) {
	os.Exit(realagents.Isolate(func() int { return harness.Main(m.Run) }, harness.BinVariable, "BELAY_GENERATE"))
}
