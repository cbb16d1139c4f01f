package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

var environments = flag.Int("environments", 100, "how many agents BenchmarkEnvironment keeps warm")

// BenchmarkEnvironment reports what each further warm environment adds to the node's
// process and to its descendants, the agents aside. RSS counts the program's pages
// again for every shim. PSS counts them once, as the machine does.
func BenchmarkEnvironment(b *testing.B) {
	once(b)
	d := startTrivial(b, harness.Options{})
	u := user{Client: d.Client}
	require.NoError(b, u.converse(b.Context(), "first"))
	before := footprint(b, d, 1)
	inParallel(b, *environments, 4, func(ctx context.Context, n int) error { return u.converse(ctx, fmt.Sprint("t", n)) })
	for unit, after := range footprint(b, d, 1+*environments) {
		b.ReportMetric((after-before[unit])/float64(*environments), unit)
	}
}

func footprint(b *testing.B, d *harness.Deployment, warm int) map[string]float64 {
	b.Helper()
	require.Equal(b, warm, trivialAgents(b, d))
	var shims []int
	for _, pid := range descendants(d.Node.PID()) {
		if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil && program != trivialAgent(b) {
			shims = append(shims, pid)
		}
	}
	require.GreaterOrEqual(b, len(shims), warm)

	sizes := map[string]float64{}
	for name, kind := range map[string]string{"PSS": "Pss", "RSS": "Rss"} {
		var ofShims float64
		for _, pid := range shims {
			ofShims += mebibytes(b, pid, kind)
		}
		sizes["shim-"+name+"-MiB"] = ofShims
		sizes[name+"-MiB"] = ofShims + mebibytes(b, d.Node.PID(), kind)
	}
	sizes["node-RSS-MiB"] = mebibytes(b, d.Node.PID(), "Rss")
	return sizes
}
