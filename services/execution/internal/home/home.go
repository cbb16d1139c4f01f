// Package home gives each thread a HOME of its own, with what its agent needs of the user's:
// settings (furniture.go), git's identity (git.go), and logins (logins.go), whose refreshed
// tokens are all that ever goes back (grants.go).
//
// An agent can put links, pipes and huge files anywhere in its HOME. So the node works there
// with the agent's rights, and within an [os.Root] (files.go).
package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

// Area is the part of the data folder that has a [Folder] for each thread.
const Area = "homes"

// Folder has all that a thread's processes can write besides their workspace.
type Folder struct {
	Path string
	// User is the agents', or nil for the node's own.
	User *runas.User
}

// Home is the thread's HOME.
func (f Folder) Home() string { return filepath.Join(f.Path, "home") }

// Tmp is its /tmp.
func (f Folder) Tmp() string { return filepath.Join(f.Path, "tmp") }

// Layers has its changes to the user's toolchains and caches. No agent can reach it by its path.
func (f Folder) Layers() string { return filepath.Join(f.Path, "layers") }

// Make creates what is missing of it.
func (f Folder) Make() error {
	err := errors.Join(os.MkdirAll(f.Home(), 0o700), os.MkdirAll(f.Tmp(), 0o700), os.MkdirAll(f.Layers(), 0o700))
	if err != nil || f.User == nil {
		return err
	}
	uid, gid := int(f.User.Uid), int(f.User.Gid)
	err = f.User.Admit(filepath.Dir(f.Path), f.Path)
	return errors.Join(err, os.Chown(f.Home(), uid, gid), os.Chown(f.Tmp(), uid, gid))
}

// Remove removes all of it, once a refreshed login has gone back to the user.
func (f Folder) Remove() error {
	f.settle()
	return disk.RemoveAll(f.Path)
}

// Empty removes all that its processes have written, but for some folders of the HOME.
func (f Folder) Empty(keep []string) error {
	f.settle()
	if err := errors.Join(disk.RemoveAll(f.Tmp()), disk.RemoveAll(f.Layers()), f.Make()); err != nil {
		return err
	}
	for _, owed := range f.readRecord().Logins {
		keep = append(slices.Clip(keep), owed.To)
	}
	return f.enter(func(root *os.Root) error {
		return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			leadsOn := func(kept string) bool { return strings.HasPrefix(kept, name+"/") }
			if err != nil || name == "." || entry.IsDir() && slices.ContainsFunc(keep, leadsOn) {
				return err
			}
			if !slices.Contains(keep, name) {
				err = disk.RemoveIn(root, name)
			}
			if err == nil && entry.IsDir() {
				return fs.SkipDir
			}
			return err
		})
	})
}
