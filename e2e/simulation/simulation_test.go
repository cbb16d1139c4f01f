//go:build simulation

package simulation

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

var trace = flag.Bool("trace", false, "write each step to standard error")

// TestHistories makes a history for each seed on standard input, and prints its Outcome.
func TestHistories(t *testing.T) {
	var steps io.Writer
	if *trace {
		steps = os.Stderr
	}
	dir := t.TempDir()
	for seeds := bufio.NewReader(os.Stdin); ; {
		var seed uint64
		if _, err := fmt.Fscan(seeds, &seed); err != nil {
			return
		}
		// A node notices whether it has a thread's folder, so none may be left from another seed.
		require.NoError(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)))
		cryptotest.SetGlobalRandom(t, seed)
		synctest.Test(t, func(t *testing.T) { require.NoError(t, json.NewEncoder(os.Stdout).Encode(Run(seed, dir, steps))) })
		// It takes two collections to empty a sync.Pool, whose timers belong to the last bubble.
		runtime.GC()
		runtime.GC()
	}
}
