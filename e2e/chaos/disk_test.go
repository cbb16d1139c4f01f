//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// disk is a small file system that has the data of one process.
type disk struct {
	t    *testing.T
	path string
	// fullAt is when it was last seen to have no room.
	fullAt atomic.Pointer[time.Time]
}

func newDisk(t *testing.T, path string) *disk {
	t.Helper()
	size := 128 + int(16*length.Minutes())
	require.NoError(t, os.Mkdir(path, 0o700))
	require.NoError(t, syscall.Mount("chaos", path, "tmpfs", 0, fmt.Sprintf("size=%dm,mode=0700", size)))
	return &disk{t: t, path: path}
}

// hog takes all the room, and whatever is freed, as another program would until ctx ends.
func (k *disk) hog(ctx context.Context, full func()) {
	file, err := os.CreateTemp(k.path, "hog")
	if !assert.NoError(k.t, err) {
		full()
		return
	}
	defer file.Close()
	assert.NoError(k.t, os.Remove(file.Name())) // The room comes back when it is closed.
	var taken int64
	for going := true; going; going = pause(ctx, 20*time.Millisecond) {
		k.fullAt.Store(new(time.Now()))
		for step := int64(4 << 20); step >= 4<<10; {
			if syscall.Fallocate(int(file.Fd()), 0, taken, step) == nil {
				taken += step
			} else {
				step /= 4
			}
		}
		full()
	}
}

// wasFull allows for the time that a process on a busy machine takes to end.
func (k *disk) wasFull() bool {
	at := k.fullAt.Load()
	return at != nil && time.Since(*at) < 10*time.Second
}

// unmount leaves a copy of the files in their place, if they are to be kept.
func (k *disk) unmount(keep bool) {
	if keep {
		copyFolder(k.t, k.path, k.path+".kept")
	}
	assert.NoError(k.t, syscall.Unmount(k.path, syscall.MNT_DETACH))
	if keep {
		assert.NoError(k.t, os.Remove(k.path))
		assert.NoError(k.t, os.Rename(k.path+".kept", k.path))
	}
}

// empty removes all files.
func (k *disk) empty() {
	entries, err := os.ReadDir(k.path)
	assert.NoError(k.t, err)
	for _, entry := range entries {
		assert.NoError(k.t, os.RemoveAll(filepath.Join(k.path, entry.Name())))
	}
}

func copyFolder(t *testing.T, from, to string) {
	t.Helper()
	out, err := exec.CommandContext(context.Background(), "cp", "-a", from, to).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func (d *deployment) fillDisks(kind string, owners ...*process) fault {
	var hogs sync.WaitGroup
	ctx, stop := context.WithCancel(d.t.Context())
	return fault{
		kind: kind, target: names(owners), least: 3 * time.Second,
		begin: func() {
			var full sync.WaitGroup
			for _, p := range owners {
				full.Add(1)
				hogs.Go(func() { d.disks[p.Name].hog(ctx, sync.OnceFunc(full.Done)) })
			}
			full.Wait()
		},
		end: func() {
			stop()
			hogs.Wait()
		},
	}
}

func names(processes []*process) string {
	var all []string
	for _, p := range processes {
		all = append(all, p.Name)
	}
	return strings.Join(all, " ")
}
