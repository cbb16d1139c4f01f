package bench

import (
	"flag"
	"os"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
)

// enclose runs the benchmarks. A contender that must not reach the network replaces it.
var enclose = func(run func() int) int { return run() }

func TestMain(m *testing.M) {
	// A percentile needs a number of samples, however long they take. A
	// -benchtime on the command line is parsed later, and wins.
	if err := flag.Set("test.benchtime", "200x"); err != nil {
		panic(err)
	}
	os.Exit(enclose(func() int { return harness.Main(m.Run) }))
}
