package story

import (
	"strings"

	unified "github.com/rogpeppe/go-internal/diff"

	"github.com/belay-run/belay/services/cli/internal/screen"
)

// diff quotes the hunks of a unified diff.
func diff(out *screen.Writer, before, after string) {
	const headers = 3
	styles := map[byte]screen.Style{'-': screen.Red, '+': screen.Green, '@': screen.Dim}
	seen := 0
	for line := range strings.Lines(string(unified.Diff("old", []byte(before), "new", []byte(after)))) {
		if seen++; seen > headers {
			out.Quote(styles[line[0]], line)
		}
	}
}
