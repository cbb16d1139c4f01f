// Package preview works out what an agent's edit will do to the files as they are.
// It does no I/O.
//
// An agent's own diff is not enough to approve by. Claude's leaves out the file that a
// write replaces, Codex's does not say where its lines are, and opencode has none for
// indented text. So [Dialect.Edits] reads what a call asks for, and [Show] tries it out.
// Where that fails, the preview says so in words, and never passes a part for the whole.
package preview

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	unified "github.com/rogpeppe/go-internal/diff"

	"github.com/belay-run/belay/contracts"
)

// File is what is at a path.
type File struct {
	Exists bool
	Size   int64
	// Text is empty if Withheld gives a reason, such as "git ignores it". Stamp then
	// stands in for it: it changes when the file does.
	Text, Withheld, Stamp string
	// Private is set if the journal must not have its text, even in the agent's words.
	Private bool
}

// Edit is what a call does to one file.
type Edit struct {
	// Path is the file that is written or deleted. From is set if it is moved there.
	Path, From string

	deletes bool
	// whole is set if the result does not depend on the old text.
	whole bool
	// everywhere is set if said happens at each place that matches.
	everywhere bool
	// said is the change in the agent's words, and quotes is set if it took them from the file.
	said   []contracts.Diff
	quotes bool
	// part names what apply's texts are, if they are not the whole file.
	part string
	// apply returns the text before and after the edit. It may return them with errMixedEndings.
	apply func(old string) (before, after string, err error)
}

// Paths returns every path that the edits touch, sorted.
func Paths(edits []Edit) (paths []string) {
	for _, e := range edits {
		paths = append(paths, e.Path, e.source())
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (e Edit) source() string { return cmp.Or(e.From, e.Path) }

// Preview is what edits will do.
type Preview struct {
	// Diffs has a small file whole, and of a larger one each changed region with its context.
	Diffs []contracts.Diff
	// Notes say what the diffs do not, each as a clause such as "deletes a.txt".
	Notes []string
	// Exact is set if the diffs and the notes are all that happens.
	Exact bool
	// Effect is the same for two previews if they have the same changes at places that
	// read the same, and the files that were withheld are untouched.
	Effect []any
}

// Show tries the edits out on the files, which are by their [Paths]. Its notes name
// a path from the workspace.
func Show(edits []Edit, files map[string]File, workspace string) Preview {
	b := builder{Preview: Preview{Exact: true}, files: files, workspace: workspace, room: mostResult}
	touched := map[string]bool{}
	for _, e := range edits {
		if touched[e.Path] || touched[e.source()] {
			b.noteInexact("changes %s more than once, so the result may differ from each diff", b.name(e.Path))
		}
		touched[e.Path], touched[e.source()] = true, true
		b.add(e)
	}
	b.Effect = append(b.Effect, b.Notes)
	return b.Preview
}

// mostResult bounds the text that one call's edits are worked out to.
const mostResult = 16 << 20

// Why an edit cannot be tried out. Each completes "its result is not known, as".
var (
	errNoMatch  = errors.New("it does not match the file exactly")
	errTooLarge = errors.New("the result is too large")
)

type builder struct {
	Preview
	files     map[string]File
	workspace string
	room      int
}

func (b *builder) name(path string) string {
	return contracts.Abridge(strings.TrimPrefix(path, b.workspace+"/"), contracts.MaxLabel)
}

func (b *builder) note(format string, args ...any) {
	b.Notes = append(b.Notes, fmt.Sprintf(format, args...))
}

func (b *builder) noteInexact(format string, args ...any) {
	b.note(format, args...)
	b.Exact = false
}

func (b *builder) add(e Edit) {
	source, target, name := b.files[e.source()], b.files[e.Path], b.name(e.Path)
	moves := e.source() != e.Path
	if moves {
		b.note("moves %s to %s", b.name(e.From), name)
	}
	overwrites := moves && target.Exists
	if overwrites && (target.Withheld != "" || source.Withheld != "") {
		b.noteInexact("replaces all of %s%s", name, sizeOf(target))
		b.Effect = append(b.Effect, target)
	}
	if source.Withheld != "" {
		b.addWithheld(e, source)
		return
	}

	before, after, err := e.apply(source.Text)
	b.room -= len(after)
	if b.room < 0 {
		err = errTooLarge
	}
	switch {
	case errors.Is(err, errMixedEndings):
		b.noteInexact("may also change the line endings of %s, which are mixed", name)
	case err != nil && !source.Exists:
		b.noteInexact("%s does not exist", b.name(e.source()))
		b.addAsSaid(e, source)
		return
	case err != nil:
		b.noteInexact("the result of changing %s%s%s is not known, as %v", name, sizeOf(source), e.reach(), err)
		b.addAsSaid(e, source)
		return
	case e.deletes:
		b.note("deletes %s", name)
	case e.part != "":
		b.noteInexact("the diff is of %s in %s", e.part, name)
	}
	if overwrites && target.Withheld == "" {
		before = target.Text
		b.note("replaces all of %s", name)
	}
	b.diff(contracts.Diff{Path: e.Path, Old: before, New: after})
}

// addWithheld adds an edit of a file whose text is withheld.
func (b *builder) addWithheld(e Edit, f File) {
	verb := "changes"
	switch {
	case e.deletes:
		verb = "deletes"
	case e.whole:
		verb = "replaces all of"
	}
	name := b.name(e.source())
	b.noteInexact("%s %s%s%s, whose old text is not compared, as %s", verb, name, sizeOf(f), e.reach(), f.Withheld)
	b.addAsSaid(e, f)
}

// addAsSaid falls back on what the agent says.
func (b *builder) addAsSaid(e Edit, f File) {
	b.Effect = append(b.Effect, e.Path, e.said, f)
	said := e.said
	if f.Private && e.quotes {
		if !e.whole {
			b.count(e.Path, said...)
		}
		said = Conceal(said)
	}
	if len(said) == 0 {
		said = []contracts.Diff{{Path: e.Path}}
	}
	b.Diffs = append(b.Diffs, Trim(said)...)
}

func (b *builder) diff(whole contracts.Diff) {
	changed := regions(whole)
	for _, region := range changed {
		region.Skipped = 0 // Lines that come or go elsewhere make it no other edit.
		b.Effect = append(b.Effect, region)
	}
	if isSmall(whole) {
		changed = []contracts.Diff{whole}
	}
	// The journal keeps such diffs apart, and people may not fetch them.
	if (contracts.Action{Diffs: changed}).Size() > contracts.MaxInline/2 {
		b.count(whole.Path, changed...)
	}
	b.Diffs = append(b.Diffs, changed...)
}

func (b *builder) count(path string, diffs ...contracts.Diff) {
	signs := map[byte]int{}
	for _, d := range diffs {
		for _, h := range compare(d) {
			for _, line := range h.lines {
				signs[line[0]]++
			}
		}
	}
	b.note("lines of %s: %d removed, %d added", b.name(path), signs['-'], signs['+'])
}

func (e Edit) reach() string {
	if e.everywhere {
		return " at every match"
	}
	return ""
}

func sizeOf(f File) string {
	if !f.Exists {
		return ""
	}
	return fmt.Sprintf(" (%d bytes)", f.Size)
}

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
