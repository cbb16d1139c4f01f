package story

import (
	"strings"

	"github.com/belay-run/belay/internal/linediff"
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

// diff quotes a change to a file. Its size comes last, as the top may have scrolled away.
func diff(out *screen.Writer, file linediff.File) {
	out.Println(screen.Bold, "  file: "+screen.Line(file.Path))
	for _, line := range file.Lines {
		out.Quote(hunkStyles[line[0]], line)
	}
	out.Println(screen.Bold, "  "+file.Tally())
}
