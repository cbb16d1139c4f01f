package story

import (
	"strings"

	unified "github.com/rogpeppe/go-internal/diff"

	"github.com/belay-run/belay/services/cli/internal/screen"
)

var hunkStyles = map[byte]screen.Style{'-': screen.Red, '+': screen.Green, '@': screen.Dim}

// Patch writes a patch of git's for a terminal.
func Patch(out *screen.Writer, patch string) {
	inHunk := false
	for line := range strings.Lines(patch) {
		// A line of a file has a sign or a space before it, so it cannot pass for either of these.
		inHunk = line[0] == '@' || inHunk && !strings.HasPrefix(line, "diff ")
		style := screen.Bold
		if inHunk {
			style = hunkStyles[line[0]]
		}
		out.Println(style, strings.TrimSuffix(line, "\n"))
	}
}

// diff quotes the hunks of a unified diff.
func diff(out *screen.Writer, before, after string) {
	const headers = 3
	seen := 0
	for line := range strings.Lines(string(unified.Diff("old", []byte(before), "new", []byte(after)))) {
		if seen++; seen > headers {
			out.Quote(hunkStyles[line[0]], line)
		}
	}
}
