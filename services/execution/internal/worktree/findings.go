package worktree

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/belay-run/belay/contracts"
)

// findings are things to name to a person, each with what is the matter with it.
type findings struct {
	mu    sync.Mutex
	found map[string]bool
}

func (f *findings) add(what, matter string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.found == nil {
		f.found = map[string]bool{}
	}
	f.found[contracts.Abridge(what, contracts.MaxLabel/2)+" "+contracts.Abridge(matter, contracts.MaxLabel)] = true
}

// String names the first few, and counts the rest.
func (f *findings) String() string {
	const named = 5
	found := slices.Sorted(maps.Keys(f.found))
	if len(found) > named {
		found = append(found[:named], fmt.Sprintf("and %d more", len(found)-named))
	}
	return strings.ToValidUTF8(strings.Join(found, "; "), "\uFFFD")
}

func inUnits(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(size)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
}
