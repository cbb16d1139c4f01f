// Package overlay has the Go tool build from edited source, and leaves the files as they are.
//
// An edit finds its code by its tokens. So it still fits after that code is wrapped, commented,
// or moved to another file.
package overlay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/build"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Edit replaces code that occurs once in a Go file, or in a folder and the folders under it.
// Without Old, it appends to a file.
type Edit struct{ In, Old, New string }

// Place is a range of bytes in a file as it is on the disk.
type Place struct {
	File     string
	From, To int
}

// Overlay is a set of changes. Each refers to the files on the disk, and not to an earlier change.
type Overlay struct{ files map[string]*file }

type file struct {
	text    string
	words   []word
	changes []change
}

type change struct {
	Place
	text string
}

// New returns an overlay that changes nothing.
func New() *Overlay { return &Overlay{files: map[string]*file{}} }

// Apply makes the edits, whose paths start at root.
func (o *Overlay) Apply(root string, edits []Edit) error {
	for _, e := range edits {
		at, err := o.Find(filepath.Join(root, e.In), e.Old)
		if err != nil {
			return err
		}
		o.Replace(at, e.New)
	}
	return nil
}

// Find returns the one place where code occurs, or for no code, the end of a file. It leaves
// out tests, and the files of other platforms.
func (o *Overlay) Find(in, code string) (Place, error) {
	if code == "" {
		f, err := o.read(in)
		if err != nil {
			return Place{}, err
		}
		return Place{in, len(f.text), len(f.text)}, nil
	}
	wanted := slices.DeleteFunc(scan(code), func(w word) bool { return w.layout })
	var found []Place
	var lines []string
	err := filepath.WalkDir(in, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata":
			return fs.SkipDir
		case !isBuilt(path):
			return nil
		}
		f, err := o.read(path)
		if err != nil {
			return err
		}
		for i, first := range f.words {
			if end, ok := match(f.words[i:], wanted); ok {
				found = append(found, Place{path, first.from, end})
				lines = append(lines, fmt.Sprint(path, ":", 1+strings.Count(f.text[:first.from], "\n")))
			}
		}
		return nil
	})
	switch {
	case err != nil:
		return Place{}, err
	case len(found) == 0:
		return Place{}, fmt.Errorf("%#q is no longer in %s: name the code that took its place", code, in)
	case len(found) > 1:
		return Place{}, fmt.Errorf("%#q is at %s: add some of the code around it", code, strings.Join(lines, " and "))
	}
	return found[0], nil
}

// Text returns the unchanged text of a file in which Find has found something.
func (o *Overlay) Text(path string) string { return o.files[path].text }

// Replace puts text in a place, in a file in which Find has found something.
func (o *Overlay) Replace(at Place, text string) {
	f := o.files[at.File]
	f.changes = append(f.changes, change{at, text})
}

// Write puts the changed files in dir, and returns the flag that makes go use them.
func (o *Overlay) Write(dir string) (flag string, err error) {
	replace := map[string]string{}
	for path, f := range o.files {
		if len(f.changes) == 0 {
			continue
		}
		text, err := f.changed()
		if err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), "-", filepath.Base(path)))
		if err := os.WriteFile(replace[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	index, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, index, 0o600)
}

func (o *Overlay) read(path string) (*file, error) {
	if o.files[path] == nil {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		o.files[path] = &file{text: string(text), words: scan(string(text))}
	}
	return o.files[path], nil
}

func (f *file) changed() (string, error) {
	slices.SortStableFunc(f.changes, func(a, b change) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	var text strings.Builder
	done := 0
	for _, c := range f.changes {
		if c.From < done {
			return "", errors.New("two edits change the same code")
		}
		text.WriteString(f.text[done:c.From] + c.text)
		done = c.To
	}
	return text.String() + f.text[done:], nil
}

func isBuilt(path string) bool {
	if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
		return false
	}
	built, _ := build.Default.MatchFile(filepath.Split(path))
	return built
}

// word is a token, with its place.
type word struct {
	text     string
	from, to int
	// layout marks a comma before a closing bracket, which is there only because of a line break.
	layout bool
}

// scan returns the tokens of some code, without comments and semicolons.
func scan(code string) (words []word) {
	var s scanner.Scanner
	source := token.NewFileSet().AddFile("", -1, len(code))
	s.Init(source, []byte(code), nil, 0)
	for {
		pos, kind, literal := s.Scan()
		switch kind {
		case token.EOF:
			return words
		case token.SEMICOLON:
			continue
		case token.RPAREN, token.RBRACE, token.RBRACK:
			if last := len(words) - 1; last >= 0 && words[last].text == "," {
				words[last].layout = true
			}
		default:
		}
		text, from := cmp.Or(literal, kind.String()), source.Offset(pos)
		words = append(words, word{text: text, from: from, to: from + len(text)})
	}
}

// match reports whether words begin with the wanted ones, and where those end.
func match(words, wanted []word) (end int, ok bool) {
	for n, want := range wanted {
		if n > 0 && len(words) > 0 && words[0].layout && want.text != "," {
			words = words[1:]
		}
		if len(words) == 0 || words[0].text != want.text {
			return 0, false
		}
		end, words = words[0].to, words[1:]
	}
	return end, true
}
