package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// mebibytes reads the Rss of a process, or its Pss, in which a page that n processes
// share counts for one nth.
func mebibytes(b *testing.B, pid int, kind string) float64 {
	b.Helper()
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(rollup), "\n"+kind+":")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	require.NoError(b, err)
	return kibibytes / 1024
}

// stat returns the fields of /proc/PID/stat from the third on, or none if the process is gone.
func stat(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(text)[strings.LastIndexByte(string(text), ')')+1:])
}

// cpuTime includes that of the children that have ended.
func cpuTime(b *testing.B, pid int) (total time.Duration) {
	b.Helper()
	const tick = 10 * time.Millisecond
	for _, field := range stat(pid)[11:15] {
		ticks, err := strconv.Atoi(field)
		require.NoError(b, err)
		total += time.Duration(ticks) * tick
	}
	return total
}

func descendants(ancestor int) []int {
	children := map[string][]int{}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // Only a bad pattern is an error.
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if fields := stat(pid); len(fields) > 1 {
			children[fields[1]] = append(children[fields[1]], pid)
		}
	}
	found := []int{ancestor}
	for i := 0; i < len(found); i++ {
		found = append(found, children[strconv.Itoa(found[i])]...)
	}
	return found[1:]
}
