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
	s := showing{Preview: Preview{Exact: true}, files: files, workspace: workspace, room: mostResult}
	touched := map[string]bool{}
	for _, e := range edits {
		if touched[e.Path] || touched[e.source()] {
			s.doubt("changes %s more than once, so the result may differ from each diff", s.name(e.Path))
		}
		touched[e.Path], touched[e.source()] = true, true
		s.add(e)
	}
	s.Effect = append(s.Effect, s.Notes)
	return s.Preview
}

// mostResult bounds the text that one call's edits are worked out to.
const mostResult = 16 << 20

// Why an edit cannot be tried out. Each completes "its result is not known, as".
var (
	errNoMatch  = errors.New("it does not match the file exactly")
	errTooLarge = errors.New("the result is too large")
)

type showing struct {
	Preview
	files     map[string]File
	workspace string
	room      int
}

func (s *showing) name(path string) string {
	return contracts.Abridge(strings.TrimPrefix(path, s.workspace+"/"), contracts.MaxLabel)
}

func (s *showing) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *showing) doubt(format string, args ...any) {
	s.note(format, args...)
	s.Exact = false
}

func (s *showing) add(e Edit) {
	source, target, name := s.files[e.source()], s.files[e.Path], s.name(e.Path)
	moves := e.source() != e.Path
	if moves {
		s.note("moves %s to %s", s.name(e.From), name)
	}
	overwrites := moves && target.Exists
	if overwrites && (target.Withheld != "" || source.Withheld != "") {
		s.doubt("replaces all of %s%s", name, sizeOf(target))
		s.Effect = append(s.Effect, target)
	}
	if source.Withheld != "" {
		s.unseen(e, source)
		return
	}

	before, after, err := e.apply(source.Text)
	if s.room -= len(after); s.room < 0 {
		err = errTooLarge
	}
	switch {
	case errors.Is(err, errMixedEndings):
		s.doubt("may also change the line endings of %s, which are mixed", name)
	case err != nil && !source.Exists:
		s.doubt("%s does not exist", s.name(e.source()))
		s.hearsay(e, source)
		return
	case err != nil:
		s.doubt("the result of changing %s%s%s is not known, as %v", name, sizeOf(source), e.reach(), err)
		s.hearsay(e, source)
		return
	case e.deletes:
		s.note("deletes %s", name)
	case e.part != "":
		s.doubt("the diff is of %s in %s", e.part, name)
	}
	if overwrites && target.Withheld == "" {
		before = target.Text
		s.note("replaces all of %s", name)
	}
	s.diff(contracts.Diff{Path: e.Path, Old: before, New: after})
}

// unseen adds an edit of a file whose text is withheld.
func (s *showing) unseen(e Edit, f File) {
	verb := "changes"
	switch {
	case e.deletes:
		verb = "deletes"
	case e.whole:
		verb = "replaces all of"
	}
	s.doubt("%s %s%s%s, whose old text is not compared, as %s", verb, s.name(e.source()), sizeOf(f), e.reach(), f.Withheld)
	s.hearsay(e, f)
}

// hearsay falls back on what the agent says.
func (s *showing) hearsay(e Edit, f File) {
	s.Effect = append(s.Effect, e.Path, e.said, f)
	said := e.said
	if f.Private && e.quotes {
		if !e.whole {
			s.count(e.Path, said...)
		}
		said = Conceal(said)
	}
	if len(said) == 0 {
		said = []contracts.Diff{{Path: e.Path}}
	}
	s.Diffs = append(s.Diffs, Trim(said)...)
}

func (s *showing) diff(whole contracts.Diff) {
	changed := regions(whole)
	for _, region := range changed {
		region.Skipped = 0 // Lines that come or go elsewhere make it no other edit.
		s.Effect = append(s.Effect, region)
	}
	if isSmall(whole) {
		changed = []contracts.Diff{whole}
	}
	// The journal keeps such diffs apart, and people may not fetch them.
	if (contracts.Action{Diffs: changed}).Size() > contracts.MaxInline/2 {
		s.count(whole.Path, changed...)
	}
	s.Diffs = append(s.Diffs, changed...)
}

func (s *showing) count(path string, diffs ...contracts.Diff) {
	signs := map[byte]int{}
	for _, d := range diffs {
		for _, h := range compare(d) {
			for _, line := range h.lines {
				signs[line[0]]++
			}
		}
	}
	s.note("lines of %s: %d removed, %d added", s.name(path), signs['-'], signs['+'])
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
