// Package linediff turns the change that a call would make to a file into lines for people.
package linediff

import (
	"fmt"
	"slices"
	"strings"

	unified "github.com/rogpeppe/go-internal/diff"

	"github.com/belay-run/belay/contracts"
)

// Lines are the hunks of a unified diff. Each begins with its sign, and has no newline.
type Lines []string

// File is the change to one file.
type File struct {
	Path string
	Lines
}

// Files joins the diffs that are parts of one file. A hunk of a later part says at which
// of the file's old lines it begins.
func Files(diffs []contracts.Diff) (files []File) {
	for len(diffs) > 0 {
		file, parts := File{Path: diffs[0].Path}, 1
		for parts < len(diffs) && diffs[parts].Path == file.Path {
			parts++
		}
		for i, d := range diffs[:parts] {
			for _, line := range compare(d) {
				switch {
				case line[0] != '@':
				case d.Skipped > 0:
					var first int
					_, _ = fmt.Sscanf(line, "@@ -%d", &first) // The library has just written it so.
					line = fmt.Sprintf("@@ from line %d @@", d.Skipped+first)
				case parts > 1:
					line = fmt.Sprintf("@@ part %d of %d @@", i+1, parts)
				}
				file.Lines = append(file.Lines, line)
			}
		}
		files, diffs = append(files, file), diffs[parts:]
	}
	return files
}

// OtherPaths returns the paths of a call that no diff names, such as where a link really leads.
func OtherPaths(a contracts.Action) []string {
	return slices.DeleteFunc(slices.Clone(a.Paths), func(path string) bool {
		return slices.ContainsFunc(a.Diffs, func(d contracts.Diff) bool { return d.Path == path })
	})
}

// compare is fast on any input. In return, a line that occurs many times may show as
// removed and added again.
func compare(d contracts.Diff) (lines Lines) {
	const headers = 3
	for line := range strings.Lines(string(unified.Diff("old", []byte(d.Old), "new", []byte(d.New)))) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines[min(headers, len(lines)):]
}

// Tally says how many of the lines are removed and added. It never says that none are
// removed, as the diff of a private file has only its new lines.
func (lines Lines) Tally() string {
	signs := map[byte]int{}
	for _, line := range lines {
		signs[line[0]]++
	}
	count := func(sign byte) string {
		if signs[sign] == 1 {
			return "1 line"
		}
		return fmt.Sprintf("%d lines", signs[sign])
	}
	switch {
	case signs['-'] > 0:
		return fmt.Sprintf("%s removed, %d added", count('-'), signs['+'])
	case signs['+'] > 0:
		return count('+') + " added"
	}
	return "no changed lines to show"
}
