package home

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Furniture is what a thread's HOME has of the user's.
type Furniture struct {
	// Settings are copied at each start, in place of what the thread has made of them.
	Settings []Setting
	// Logins are files of JSON, whose tokens are kept in step with the user's.
	Logins []Item
	// Folders are too large to copy, such as plugins. The sandbox shows them.
	Folders []Item
	// Git says where git has the user's identity.
	Git Git
	// Replace maps what must stay outside the sandbox, such as a key, to what a copied file has in its place.
	Replace map[string]string

	// Dir is the thread's workspace, if that is a folder of the user's.
	Dir string
	// Notice, if it is set, is told of what could not be copied, in either direction.
	Notice func(text string)
	// Hide, if it is set, is told of the tokens that the thread is given, each as NAME=value.
	Hide func(secrets []string)
}

// Item is a file or a folder of the user's, and its path relative to the thread's HOME.
type Item struct{ From, To string }

// Setting is a small file or folder. It need not exist.
type Setting struct {
	Item
	// Pick, if it is set, returns the part of a file that a thread in that Dir may have.
	Pick func(content []byte, dir string) ([]byte, error)
}

// The bounds of one Setting.
const (
	mostBytes   = 16 << 20
	mostEntries = 2000
	// mostToPick is higher, as Claude's file grows with each project.
	mostToPick = 128 << 20
)

// Furnish copies settings and logins into the HOME, and keeps the logins in step until ctx ends.
// Then it takes those out again.
func (f Folder) Furnish(ctx context.Context, furniture Furniture) error {
	if furniture.Notice == nil {
		furniture.Notice = func(string) {}
	}
	if furniture.Hide == nil {
		furniture.Hide = func([]string) {}
	}
	f.settle()
	before, hide := f.readRecord(), replacer(furniture.Replace)
	now := record{Logins: before.Logins}
	err := f.enter(func(root *os.Root) (err error) {
		// They may be another agent's, or gone from the user's HOME.
		for _, name := range before.Settings {
			err = errors.Join(err, remove(root, name))
		}
		for _, s := range furniture.Settings {
			c := copier{root: root, hide: hide, bytes: mostBytes, entries: mostEntries}
			if err = cmp.Or(err, remove(root, s.To)); err != nil {
				return err
			}
			if err = c.setting(s, furniture.Dir); c.entries < mostEntries {
				now.Settings = append(now.Settings, s.To)
			}
			if c.missed != nil {
				furniture.Notice(fmt.Sprintf("The agent lacks some of its user's settings in %s: %v.", s.From, c.missed))
			}
		}
		return cmp.Or(err, f.furnishGit(ctx, root, furniture), addProfiles(root))
	})
	if err == nil && !slices.Equal(now.Settings, before.Settings) {
		err = f.writeRecord(now)
	}
	if err == nil {
		err = f.lend(ctx, furniture, now)
	}
	if err != nil {
		return fmt.Errorf("furnish the thread's HOME: %w", err)
	}
	return nil
}

// PathVariable has the PATH that a thread's login shells are to have.
const PathVariable = "BELAY_PATH"

// addProfiles stands in for the user's own, which would add the toolchains again once /etc/profile
// has replaced the PATH. Codex runs each command in a login shell. A thread may change them.
func addProfiles(root *os.Root) (err error) {
	const profile = "PATH=${" + PathVariable + ":-$PATH}\n"
	for _, name := range []string{".profile", ".zprofile"} {
		if _, missing := root.Lstat(name); missing != nil {
			err = cmp.Or(err, put(root, name, []byte(profile), 0o600))
		}
	}
	return err
}

// replacer prefers the longer of two texts that begin alike.
func replacer(replace map[string]string) *strings.Replacer {
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(replace), func(a, b string) int { return len(b) - len(a) }) {
		if text != "" {
			pairs = append(pairs, text, replace[text])
		}
	}
	return strings.NewReplacer(pairs...)
}

// copier copies one Setting. It follows the user's links, as dotfiles are often kept elsewhere.
type copier struct {
	root *os.Root
	hide *strings.Replacer
	// bytes and entries are the room that is left.
	bytes   int64
	entries int
	// missed is the first reason for which something of the user's was passed over.
	missed error
}

func (c *copier) setting(s Setting, dir string) error {
	if s.Pick == nil {
		return c.copy(s.From, s.To)
	}
	content, _, err := read(os.OpenFile, s.From, mostToPick)
	if err == nil {
		content, err = s.Pick(content, dir)
	}
	if err != nil {
		return c.miss(err)
	}
	c.entries--
	return put(c.root, s.To, []byte(c.hide.Replace(string(content))), 0o600)
}

// miss returns no error, as an agent starts without a file that it could not have read either.
func (c *copier) miss(err error) error {
	if !absent(err) {
		c.missed = cmp.Or(c.missed, err)
	}
	return nil
}

func (c *copier) copy(from, to string) error {
	info, err := os.Stat(from)
	switch {
	case err != nil:
		return c.miss(err)
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil
	case c.entries == 0 || info.Size() > c.bytes:
		return c.miss(fmt.Errorf("only %d files of %d MiB in all are copied, so move the bulk out of it",
			mostEntries, mostBytes>>20))
	}
	c.entries--
	if !info.IsDir() {
		content, _, err := read(os.OpenFile, from, mostBytes)
		if err != nil {
			return c.miss(err)
		}
		c.bytes -= int64(len(content))
		return put(c.root, to, []byte(c.hide.Replace(string(content))), 0o600|info.Mode()&0o100)
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return c.miss(err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name != ".git" && err == nil {
			err = c.copy(filepath.Join(from, name), filepath.Join(to, name))
		}
	}
	return err
}
