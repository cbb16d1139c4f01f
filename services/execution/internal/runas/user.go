// Package runas lets a node that is root have its agents work as another user.
//
// Root must then never use a path that an agent can change: a link there would lend
// the agent root's rights. It acts as the user instead ([User.Do]), or stays within
// an [os.Root] ([User.Give]).
package runas

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// User is whom agents run as. A nil one stands for the node's own user.
type User struct {
	// Name is the uid, if the system has no entry for it. Home is then empty.
	Name, Home string
	syscall.Credential
}

// Lookup finds the user that execution.run_as names, and checks that this process
// can act as it. It returns nil for no name.
func Lookup(spec string) (*User, error) {
	if spec == "" {
		return nil, nil
	}
	u, err := find(spec)
	if err == nil {
		err = checkRights()
	}
	if err != nil {
		return nil, fmt.Errorf("execution.run_as is %s, but %w", spec, err)
	}
	return u, nil
}

func find(spec string) (*User, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	entry, groups, err := entryOf(name)
	if err != nil {
		return nil, err
	}
	if hasGroup {
		if named, err := user.LookupGroup(group); err == nil {
			group = named.Gid
		}
		entry.Gid, groups = group, nil
	}
	var ids []uint32
	for _, word := range append([]string{entry.Uid, entry.Gid}, groups...) {
		id, err := strconv.ParseUint(word, 10, 32)
		if err != nil || id == math.MaxUint32 { // To the kernel, the last means "as it is".
			return nil, fmt.Errorf("this machine has no user or group %s: create it, or give numbers such as 1001:1001", word)
		}
		ids = append(ids, uint32(id))
	}
	if ids[0] == 0 {
		return nil, errors.New("that is root, who can read all that the node can: name another user")
	}
	credential := syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[1:]}
	return &User{Name: entry.Username, Home: entry.HomeDir, Credential: credential}, nil
}

// entryOf looks a user up. For a name that the system does not know it makes an entry up, as that may be a bare uid.
func entryOf(name string) (entry *user.User, groups []string, err error) {
	if entry, err = user.Lookup(name); err != nil {
		entry, err = user.LookupId(name)
	}
	if err != nil {
		entry = &user.User{Username: name, Uid: name, Gid: name}
		return entry, nil, nil //nolint:nilerr // The caller refuses what is no number.
	}
	if groups, err = entry.GroupIds(); err != nil {
		return nil, nil, fmt.Errorf("its groups cannot be listed (%w): name one after a colon", err)
	}
	return entry, groups, nil
}

// Owns reports whether the file is the user's.
func (u *User) Owns(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Uid == u.Uid }

// Give makes a folder the user's, with all that is in it. It follows no link, and
// spares a file with a further name, which may be anywhere. The folder itself comes
// last, so that its owner says whether the work was finished.
func (u *User) Give(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil || u.Owns(info) || !info.IsDir() && info.Sys().(*syscall.Stat_t).Nlink > 1 {
			return err
		}
		return root.Lchown(name, int(u.Uid), int(u.Gid))
	})
	if err != nil {
		return err
	}
	return root.Lchown(".", int(u.Uid), int(u.Gid))
}

// Show lets the user read files and folders of the node's, but not change them.
func (u *User) Show(paths ...string) error {
	if u == nil {
		return nil
	}
	for _, path := range paths {
		mode := fs.FileMode(0o640)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			mode = 0o750
		}
		if err := errors.Join(os.Chown(path, -1, int(u.Gid)), os.Chmod(path, mode)); err != nil {
			return err
		}
	}
	return nil
}

// Admit lets the user pass through folders of the node's, but not list them.
func (u *User) Admit(dirs ...string) error {
	if u == nil {
		return nil
	}
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err == nil && info.Mode()&0o011 != 0o011 {
			err = os.Chmod(dir, info.Mode()|0o011)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
