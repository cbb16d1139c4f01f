package runas

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func checkRights() error {
	if os.Geteuid() != 0 {
		return errors.New("the node is not root: start it as root, or remove the key")
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("the node's capabilities cannot be read: %w", err)
	}
	const needed = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER |
		1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID
	if held[0].Effective&needed != needed {
		return errors.New("the node lacks a capability: give it CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID")
	}
	return nil
}

// Do calls f with no more access to files than the user has. That does not extend
// to goroutines or processes which f starts.
func (u *User) Do(f func() error) error {
	if u == nil {
		return f()
	}
	done := make(chan error)
	go func() {
		// These rights belong to a thread. As it is never unlocked, it ends with f.
		runtime.LockOSThread()
		err := u.assume()
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func (u *User) assume() error {
	groups := make([]int, len(u.Groups))
	for i, group := range u.Groups {
		groups[i] = int(group)
	}
	err := cmp.Or(unix.Setgroups(groups), unix.Setfsgid(int(u.Gid)), unix.Setfsuid(int(u.Uid)))
	// Setfsuid reports no failure.
	if uid, _ := unix.SetfsuidRetUid(-1); err != nil || uid != int(u.Uid) {
		return fmt.Errorf("act as user %s: %w: the node's user namespace must have that user and its groups",
			u.Name, cmp.Or(err, error(unix.EINVAL)))
	}
	return nil
}
