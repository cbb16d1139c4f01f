//go:build linux

package agents

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestMain(m *testing.M) {
	// Three agents are slow, and each takes its cases in turn. With room for only two, the
	// last would leave a core idle. The command line is read later, and so overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(3, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	os.Exit(realagents.Isolate(func() int { return harness.Main(m.Run) }, harness.BinVariable, "BELAY_GENERATE"))
}
