package preview

import (
	"fmt"
	"slices"
	"strings"

	unified "github.com/rogpeppe/go-internal/diff"

	"github.com/belay-run/belay/contracts"
)

// hunk is a part of a unified diff.
type hunk struct {
	// start counts the old lines before it.
	start int
	// lines each begin with a space, a minus or a plus.
	lines []string
}

func parseHunks(diff string) (hunks []hunk) {
	for line := range strings.Lines(diff) {
		if strings.HasPrefix(line, "@@ -") {
			first, count := 0, 1
			_, _ = fmt.Sscanf(line, "@@ -%d,%d", &first, &count) // A count of one may be left out.
			hunks = append(hunks, hunk{start: first - min(count, 1)})
		} else if len(hunks) > 0 {
			hunks[len(hunks)-1].take(line)
		}
	}
	return hunks
}

func (h *hunk) take(line string) {
	switch last := len(h.lines) - 1; {
	case line[0] == '\\' && last >= 0: // "\ No newline at end of file"
		h.lines[last] = strings.TrimSuffix(h.lines[last], "\n")
	case line[0] == ' ', line[0] == '-', line[0] == '+':
		h.lines = append(h.lines, line)
	}
}

// text joins the lines that have one of the signs.
func (h hunk) text(signs string) string {
	var text strings.Builder
	for _, line := range h.lines {
		if strings.Contains(signs, line[:1]) {
			text.WriteString(line[1:])
		}
	}
	return text.String()
}

func compare(d contracts.Diff) []hunk {
	return parseHunks(string(unified.Diff("old", []byte(d.Old), "new", []byte(d.New))))
}

func diffsOf(path string, hunks []hunk) (diffs []contracts.Diff) {
	for _, h := range hunks {
		diffs = append(diffs, contracts.Diff{Path: path, Skipped: h.start, Old: h.text(" -"), New: h.text(" +")})
	}
	return diffs
}

// regions has one empty diff if nothing changes, so that the file is still named.
func regions(d contracts.Diff) []contracts.Diff {
	if d.Old == d.New {
		return []contracts.Diff{{Path: d.Path}}
	}
	return diffsOf(d.Path, compare(d))
}

// isSmall is true of a diff that is kept whole, so that its lines have their true numbers.
func isSmall(d contracts.Diff) bool { return len(d.Old)+len(d.New) <= 4<<10 }

// Trim keeps of each large diff only the changed regions, with their context.
func Trim(diffs []contracts.Diff) (trimmed []contracts.Diff) {
	for _, d := range diffs {
		if isSmall(d) {
			trimmed = append(trimmed, d)
		} else {
			trimmed = append(trimmed, regions(d)...)
		}
	}
	return trimmed
}

// Conceal keeps of each diff only the lines that it adds.
func Conceal(diffs []contracts.Diff) (concealed []contracts.Diff) {
	for _, d := range diffs {
		// A line that only moves, or gets another ending, would count as added.
		old := map[string]bool{}
		for line := range strings.Lines(d.Old) {
			old[strings.TrimSpace(line)] = true
		}
		var added strings.Builder
		for line := range strings.Lines(d.New) {
			if !old[strings.TrimSpace(line)] {
				added.WriteString(line)
			}
		}
		concealed = append(concealed, contracts.Diff{Path: d.Path, New: added.String()})
	}
	return concealed
}

// patch applies hunks at the lines that they name. opencode takes the indentation that
// all of a diff's lines share off them, which the file's own lines give back.
func patch(text string, hunks []hunk) (string, error) {
	old := slices.Collect(strings.Lines(text))
	indent, err := indentOf(old, hunks)
	if err != nil {
		return "", err
	}
	var result strings.Builder
	next := 0
	for _, h := range hunks {
		result.WriteString(strings.Join(old[next:h.start], ""))
		next = h.start
		for _, line := range h.lines {
			switch {
			case line[0] == ' ':
				result.WriteString(old[next])
				next++
			case line[0] == '-':
				next++
			case isBlank(line[1:]):
				result.WriteString(line[1:])
			default:
				result.WriteString(indent + line[1:])
			}
		}
	}
	return result.String() + strings.Join(old[next:], ""), nil
}

// indentOf checks that the hunks fit the lines, but for an indentation that it returns.
func indentOf(old []string, hunks []hunk) (indent string, err error) {
	next, found := 0, false
	for _, h := range hunks {
		if h.start < next || h.start > len(old) {
			return "", errNoMatch
		}
		next = h.start
		for line := range strings.Lines(h.text(" -")) {
			if next == len(old) {
				return "", errNoMatch
			}
			own, fits := strings.CutSuffix(old[next], line)
			next++
			switch {
			case isBlank(line) && isBlank(old[next-1]):
			case !fits || !isBlank(own) || found && own != indent:
				return "", errNoMatch
			default:
				indent, found = own, true
			}
		}
	}
	return indent, nil
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
