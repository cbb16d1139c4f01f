// Package preview works out what an agent's edit will do to the files as they are.
// It does no I/O.
//
// An agent's own diff is not enough to approve by. Claude's leaves out the file that a
// write replaces, Codex's leaves out where a file moves from, and opencode has none for
// indented text. So [Dialect.Edits] reads what a call asks for, and [Show] tries it out.
// Where that fails, the preview says so in words, and never passes a part for the whole.
package preview

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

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
