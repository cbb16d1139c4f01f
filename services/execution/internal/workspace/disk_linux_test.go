package workspace

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// inNamespace runs the test again with mounts of its own, as the given user, and
// reports whether this is that run. User 0 may mount, and any other obeys permissions.
func inNamespace(t *testing.T, user int) bool {
	t.Helper()
	const inside = "BELAY_TEST_IN_NAMESPACE"
	if os.Getenv(inside) != "" {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil || bytes.Contains(out, []byte("--- SKIP")) {
		t.Skipf("NOT TESTED, as this machine restricts user namespaces: %v\n%s", err, out)
	}
	require.NoError(t, err, "%s", out)
	return false
}

func TestAFullDisk(t *testing.T) {
	if !inNamespace(t, 0) {
		return
	}
	n := newNode(t)
	if err := unix.Mount("tmpfs", n.data, "tmpfs", 0, "size=4k"); err != nil {
		t.Skip(err)
	}
	defer func() { assert.NoError(t, unix.Unmount(n.data, 0)) }()
	noise := make([]byte, 200<<10)
	rand.Read(noise)
	ws := contracts.Workspace{Repo: newRepo(t, files{"a": string(noise)})}

	// The disk grows until there is room, so that each step in turn meets its end.
	size := 4
	untilThereIsRoom := func(attempt func() error) {
		require.Error(t, attempt())
		for err := attempt(); err != nil; err = attempt() {
			require.ErrorContains(t, err, "the disk of node n1 is full")
			size += 96
			require.Less(t, size, 4096)
			require.NoError(t, unix.Mount("", n.data, "", unix.MS_REMOUNT, fmt.Sprintf("size=%dk", size)))
		}
	}
	var f *Folder
	untilThereIsRoom(func() (err error) {
		f, _, err = n.prepare(t.Context(), ws, wire.Place{})
		return err
	})
	assert.Equal(t, files{"a": string(noise)}, contents(t, f.Path()))

	rand.Read(noise)
	write(t, f.Path(), files{"a": string(noise)})
	var taken contracts.CheckpointTaken
	defer func() { assert.NoError(t, f.Rest()) }()
	untilThereIsRoom(func() (err error) {
		taken, err = f.Checkpoint(t.Context(), Never)
		return err
	})
	assert.Equal(t, files{"a": string(noise)}, contents(t, n.another(t).open(t, ws, wire.Place{Checkpoint: taken.Checkpoint}).Path()))
}

func TestUnreadableAndReadOnlyFiles(t *testing.T) {
	if !inNamespace(t, 1000) {
		return
	}
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"closed/a": "1", "cache/module/a": "1"})
	take(t, f)
	write(t, f.Path(), files{"a": "1", "secret": "1"})
	for name, mode := range map[string]os.FileMode{"secret": 0, "closed": 0, "cache/module": 0o500, "cache": 0o500} {
		require.NoError(t, os.Chmod(filepath.Join(f.Path(), name), mode))
	}
	taken := take(t, f)
	assert.Equal(t, 1, taken.Files)
	assert.Equal(t, `"closed/" cannot be read: permission denied; "secret" cannot be read: permission denied`, taken.Omitted)
	assert.Equal(t, files{"a": "1", "closed/a": "1", "cache/module/a": "1"}, contents(t, n.moved(t, contracts.Workspace{}, taken.Checkpoint).Path()))
	require.ErrorIs(t, n.discard(t.Context(), wire.Discard{Before: 1}), ErrKept)
	require.NoError(t, n.discard(t.Context(), wire.Discard{Before: 1, Force: true}))
	assert.NoDirExists(t, f.Path())
}
