package host

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// A view is the files that one tree has.
type view struct {
	confinement *Confinement
	folder      home.Folder
	// moved is set if a mount can be put at another path than its own.
	moved bool

	mounts []sandbox.Mount
	// given are the workspace, its repository, and what the settings open.
	given []string
	// closed are the host's paths that no mount may bring along, without links. Denied are
	// those of them that the policy names, and hidden is where the tree would find any.
	closed, denied, hidden []string
}

func (v *view) add(access sandbox.Access, paths ...string) {
	for _, path := range paths {
		v.mounts = append(v.mounts, sandbox.Mount{From: path, To: path, Access: access})
	}
}

// replace puts one of the thread's own folders in the place of the host's.
func (v *view) replace(own string, paths ...string) {
	for _, path := range paths {
		v.mounts = append(v.mounts, sandbox.Mount{From: own, To: path, Access: sandbox.Write})
	}
}

// compose adds what a tree is given, as opposed to what its variables lead to.
func (v *view) compose(spec Spec, ownHome string, cfg config.Sandbox) {
	c := v.confinement
	for _, path := range slices.Concat(c.Secrets(), c.hide) {
		v.closed = append(v.closed, disk.Resolved(path))
	}
	v.mounts = sandbox.System()
	if v.moved {
		v.replace(v.folder.Tmp(), "/tmp", "/var/tmp")
		v.replace(v.folder.Home(), slices.Compact([]string{ownHome, disk.Resolved(ownHome)})...)
	} else {
		v.add(sandbox.Write, v.folder.Home(), v.folder.Tmp())
		v.hidden = append(v.hidden, disk.Resolved(cmp.Or(c.Home(), homeless))) // It may lie in a folder of the system's.
	}
	v.add(sandbox.Read, spec.Read...)
	v.add(sandbox.Write, spec.Write...)
	own := len(v.mounts)
	inData := sandbox.Within(disk.Resolved(c.data), spec.Dir)
	if !inData {
		v.addRepository(spec.Dir)
	}
	v.add(sandbox.Write, spec.Dir)
	unfit := func(path string) bool { return path == spec.Dir || v.planted(path) }
	v.add(sandbox.Read, slices.DeleteFunc(slices.Clone(cfg.Read), unfit)...)
	v.add(sandbox.Write, slices.DeleteFunc(slices.Clone(cfg.Write), unfit)...)
	for _, m := range v.mounts[own:] {
		v.given = append(v.given, m.From)
	}
	for _, root := range c.roots {
		if !slices.ContainsFunc(v.mounts, func(m sandbox.Mount) bool { return m.To == root }) {
			v.closed = append(v.closed, root)
		}
	}
	// A write beside the workspace must fail, and not seem to work while it lands in the thread's own HOME or /tmp.
	// Programs keep their state in HOME's dot folders, so those stay open.
	beside := filepath.Dir(spec.Dir)
	if m := v.at(beside); m != nil && m.From != m.To && m.To != beside && (inData || !strings.Contains(beside, "/.")) {
		v.mounts = append(v.mounts, sandbox.Mount{To: beside})
	}
}

// addRepository lets git work in a named folder that is a part of a repository, a linked work tree or a submodule.
func (v *view) addRepository(workspace string) {
	top, gitDir := gitdir.Granted(workspace, v.confinement.Home())
	if m := v.at(top); top != "" && top != workspace && (m == nil || m.From != m.To) {
		v.add(sandbox.Read, top)
	}
	if gitDir != "" && gitDir != filepath.Join(workspace, ".git") {
		v.add(sandbox.Write, gitDir)
	}
}

// at returns the mount in which a path of the tree's lies, or nil.
func (v *view) at(path string) (found *sandbox.Mount) {
	for i, m := range v.mounts {
		if sandbox.Within(m.To, path) && (found == nil || len(m.To) >= len(found.To)) {
			found = &v.mounts[i]
		}
	}
	return found
}

// shows returns the mount with which the tree has one of the host's paths as it is, or nil.
func (v *view) shows(path string) *sandbox.Mount {
	m := v.at(path)
	if m == nil || m.From != m.To || v.closes(path) && !v.closes(m.To) {
		return nil
	}
	return m
}

// closes reports whether a path lies in what is closed. The HOME of a user who has none is in
// the data folder, and is no secret.
func (v *view) closes(path string) bool {
	home := v.confinement.Home()
	return slices.ContainsFunc(v.closed, func(closed string) bool {
		return sandbox.Within(closed, path) && (!sandbox.Within(closed, home) || !sandbox.Within(home, path))
	})
}

// hide finds the paths that the policy denies, and then each place where something closed is in sight.
func (v *view) hide(denied policy.Paths) {
	roots := denied.Roots()
	for _, root := range roots {
		if v.shows(root) != nil && !slices.Contains(v.given, root) {
			v.findDenied(root, denied)
		}
	}
	// A rule such as **/.env holds anywhere. The system and the toolchains would take seconds to search.
	for _, dir := range v.given {
		if len(roots) > 0 {
			v.findDenied(dir, denied)
		}
	}
	for _, path := range v.denied {
		v.closed = append(v.closed, disk.Resolved(path))
	}
	for i, m := range v.mounts {
		from := disk.Resolved(m.From)
		for _, closed := range v.closed {
			if m.From == "" || !sandbox.Within(from, closed) {
				continue
			}
			if !v.moved {
				v.hidden = append(v.hidden, closed)
			} else if to := filepath.Join(m.To, strings.TrimPrefix(closed, from)); v.at(to) == &v.mounts[i] {
				v.hidden = append(v.hidden, to)
			}
		}
	}
}

func (v *view) findDenied(root string, denied policy.Paths) {
	target := disk.Resolved(root)
	// What the node cannot list, the agent cannot either.
	_ = filepath.WalkDir(target, func(found string, entry fs.DirEntry, _ error) error {
		path := filepath.Join(root, strings.TrimPrefix(found, target))
		switch {
		case entry == nil, entry.Type() == fs.ModeSymlink:
			return nil
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		// A rule such as ** matches the workspace itself, which must stay.
		case !denied.Match(path) && !denied.Match(found), entry.IsDir() && slices.Contains(v.given, path):
			return nil
		case !slices.Contains(v.denied, path):
			v.denied = append(v.denied, path)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

// freeze makes the layered mounts read-only.
func (v *view) freeze() {
	for i, m := range v.mounts {
		if m.Access == sandbox.Toolchain || m.Access == sandbox.Cache {
			v.mounts[i].Access = sandbox.Read
		}
	}
}

// link gives the thread's HOME a link for each mount that belongs in it, where mounts cannot move.
func (v *view) link() error {
	return v.confinement.User.Do(func() error {
		root, err := os.OpenRoot(v.folder.Home())
		if err != nil {
			return err
		}
		defer root.Close()
		for _, m := range v.mounts {
			name, inside := disk.Within(v.confinement.Home(), m.To)
			if own, given := disk.Within(v.folder.Home(), m.To); given {
				name, inside = own, m.From != m.To
			} else if sandbox.Within(v.confinement.data, m.To) && !sandbox.Within(v.confinement.data, v.confinement.Home()) {
				continue
			}
			if inside && name != "." {
				// What is there already is the agent's own, or an earlier link.
				_ = errors.Join(root.MkdirAll(filepath.Dir(name), 0o700), root.Symlink(m.From, name))
			}
		}
		return nil
	})
}
