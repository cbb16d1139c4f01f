package preview

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-run/belay/contracts"
)

// A section is what a patch for apply_patch says of one file.
type section struct {
	verb, path, movedTo string
	// chunks has only one for a file that is added.
	chunks []chunk
}

// A chunk has no line numbers. It is found by its old lines, after those of the chunk before it.
type chunk struct {
	hunk
	// after is a line that comes earlier in the file, if it is not nil.
	after *string
	atEnd bool
}

// codexEdits reads the input {"patch": …, "cwd": …}. The patch's paths start from that folder.
func codexEdits(c Call) (edits []Edit) {
	var input struct{ Patch, Cwd string }
	if c.Input.Decode(&input) != nil {
		return nil
	}
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		return filepath.Join(input.Cwd, path)
	}
	for _, s := range sectionsOf(input.Patch) {
		switch path := absolute(s.path); s.verb {
		case "Add":
			edits = append(edits, write(path, s.chunks[0].text("+")))
		case "Delete":
			edits = append(edits, remove(path))
		default:
			target := absolute(cmp.Or(s.movedTo, s.path))
			var said []contracts.Diff
			for _, c := range s.chunks {
				said = append(said, contracts.Diff{Path: target, Old: c.text(" -"), New: c.text(" +")})
			}
			e := change(target, said, s.update)
			e.From, e.quotes = path, true
			edits = append(edits, e)
		}
	}
	return edits
}

// sectionsOf returns nil for a patch with a line that it does not know, which is then shown as it is.
func sectionsOf(patch string) (sections []section) {
	lines := strings.Split(toLF(strings.TrimSpace(patch)), "\n")
	if strings.TrimSpace(lines[0]) != "*** Begin Patch" || strings.TrimSpace(lines[len(lines)-1]) != "*** End Patch" {
		return nil
	}
	last := new(section)
	for _, line := range lines[1 : len(lines)-1] {
		marker := trimEnd(line)
		if last.verb != "Update" { // There, a space begins a line of the file.
			marker = strings.TrimSpace(marker)
		}
		head, path, _ := strings.Cut(marker, " File: ")
		if verb, ok := strings.CutPrefix(head, "*** "); ok && slices.Contains([]string{"Add", "Delete", "Update"}, verb) {
			sections = append(sections, section{verb: verb, path: path, chunks: []chunk{{}}})
			last = &sections[len(sections)-1]
		} else if !last.take(line, marker) {
			return nil
		}
	}
	return sections
}

// take reports whether a line belongs in the section.
func (s *section) take(line, marker string) bool {
	if s.verb != "Update" && (s.verb != "Add" || !strings.HasPrefix(line, "+")) {
		return false
	}
	c := &s.chunks[len(s.chunks)-1]
	blank := c.lines == nil && c.after == nil
	target, moves := strings.CutPrefix(marker, "*** Move to: ")
	after, follows := strings.CutPrefix(marker, "@@ ")
	switch {
	case moves && blank && len(s.chunks) == 1 && s.movedTo == "":
		s.movedTo = target
	case follows || marker == "@@":
		if !blank {
			s.chunks = append(s.chunks, chunk{})
		}
		if follows {
			s.chunks[len(s.chunks)-1].after = &after
		}
	case c.atEnd:
		return marker == ""
	case marker == "*** End of File":
		c.atEnd = true
	case line == "" || strings.Contains(" -+", line[:1]):
		c.lines = append(c.lines, cmp.Or(line, " ")+"\n")
	default:
		return false
	}
	return true
}

// update applies the chunks as Codex does. A line that stays keeps its own spaces and its
// ending, and a new one ends as the file's first does.
func (s section) update(text string) (string, error) {
	if len(s.chunks)*len(text) > 16*mostResult { // Each may take a pass over the file.
		return "", errTooLarge
	}
	old, ending := slices.Collect(strings.Lines(text)), "\n"
	if len(old) > 0 && strings.HasSuffix(old[0], "\r\n") {
		ending = "\r\n"
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		old[len(old)-1] += ending
	}
	var result, appended strings.Builder
	copied, next := 0, 0
	for _, c := range s.chunks {
		if c.after != nil {
			next = seek(old, *c.after+"\n", next, false) + 1
			if next == 0 {
				return "", errNoMatch
			}
		}
		if c.text(" -") == "" {
			appended.WriteString(strings.ReplaceAll(c.text("+"), "\n", ending))
			continue
		}
		start := seek(old, c.text(" -"), next, c.atEnd)
		if last := len(c.lines) - 1; start < 0 && c.lines[last] == " \n" { // It may stand for the end of the file.
			c.lines = c.lines[:last]
			start = seek(old, c.text(" -"), next, c.atEnd)
		}
		if start < 0 {
			return "", errNoMatch
		}
		result.WriteString(strings.Join(old[copied:start], ""))
		next = start
		for _, line := range c.lines {
			switch line[0] {
			case '+':
				result.WriteString(line[1:len(line)-1] + ending)
			case ' ':
				result.WriteString(old[next])
				next++
			default:
				next++
			}
		}
		copied = next
	}
	return result.String() + strings.Join(old[copied:], "") + appended.String(), nil
}

// seek returns the first place from a line on that has the text, or -1. Failing that, it allows
// for other spaces at the lines' ends, and then at their starts too.
func seek(lines []string, text string, from int, atEnd bool) int {
	wanted := slices.Collect(strings.Lines(text))
	if atEnd {
		from = max(from, len(lines)-len(wanted))
	}
	bare := func(line string) string { return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") }
	steps := 0
	for _, plain := range []func(string) string{bare, trimEnd, strings.TrimSpace} {
		same := func(a, b string) bool {
			steps++
			return plain(a) == plain(b)
		}
		for i := from; i+len(wanted) <= len(lines) && steps < mostResult; i++ {
			if slices.EqualFunc(lines[i:i+len(wanted)], wanted, same) {
				return i
			}
		}
	}
	return -1
}

func trimEnd(line string) string { return strings.TrimRightFunc(line, unicode.IsSpace) }
