//go:build unix

package local

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/bus"
)

const (
	reserveFile = "reserve"
	trialFile   = "reserve.trial"
	// fullShare covers a delete, which rewrites blocks of up to 8 MB by way of a copy,
	// and the grants' 5 MB.
	fullShare = 16 << 20
	// leastRoom is what the server needs to start, and to go on for a while.
	leastRoom = 1 << 20
)

// reserve is room on the folder's disk that no other program can take, because a file
// holds it. The file has two shares. It gives up the first to keep a share of the disk
// free, and the second bit by bit, when writes fail. It grows back when there is room.
type reserve struct {
	folder Folder

	mu sync.Mutex
	// wasFree is what the last look found.
	wasFree int64
}

// disk is the state of the reserve and its disk, in bytes.
type disk struct{ size, free, held int64 }

func (d disk) share() int64 { return min(fullShare, d.size/8) }

// look needs the lock, or it could count the same bytes as held and as free.
func (r *reserve) look() (d disk, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(string(r.folder), &stat); err != nil {
		return d, err
	}
	//nolint:gosec,unconvert // No disk has 2^63 bytes, and the types differ by system.
	d = disk{size: int64(stat.Blocks) * int64(stat.Bsize), free: int64(stat.Bavail) * int64(stat.Bsize)}
	if d.size == 0 {
		return d, errors.New("the file system does not tell its size")
	}
	if info, err := os.Stat(r.folder.path(reserveFile)); err == nil {
		d.held = info.Size()
	}
	return d, nil
}

// usage counts the whole reserve as taken, so that no work can use what it has given up.
func (r *reserve) usage() (bus.Usage, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, err := r.look()
	return bus.DiskUsage(d.size, d.free+d.held-2*d.share()), err
}

// adjust is to be called a few times a second.
func (r *reserve) adjust() {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, err := r.look()
	if err != nil {
		return
	}
	// A program that is still filling the disk would take whatever is given up.
	steady := r.wasFree-d.free < leastRoom/4
	r.wasFree = d.free
	switch share := d.share(); {
	case d.free < share && d.held > share && steady:
		r.shrink(max(share, d.held-(share-d.free)))
	case d.held < 2*share && d.free+d.held >= 3*share+leastRoom:
		r.grow(d.held, 2*share)
	case d.held < share && d.free+d.held >= 2*share+leastRoom:
		r.grow(d.held, share)
	}
}

// makeRoom returns nil if a write works, after giving up a part of the reserve if it did
// not. It tries one, as a quota or a broken disk does not show in the free space.
func (r *reserve) makeRoom() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tryWrite() == nil {
		return nil
	}
	if d, err := r.look(); err == nil {
		r.shrink(max(d.held-max(d.share()/4, 2*leastRoom), 0))
	}
	return r.tryWrite()
}

func (r *reserve) tryWrite() error {
	file, err := os.OpenFile(r.folder.path(trialFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file, 0, leastRoom), file.Close(), os.Remove(file.Name()))
}

// shrink and grow report nothing. The next look shows what came of them.
func (r *reserve) shrink(to int64) { _ = os.Truncate(r.folder.path(reserveFile), to) }

func (r *reserve) grow(from, to int64) {
	file, err := os.OpenFile(r.folder.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if fill(file, from, to) != nil {
		_ = file.Truncate(from)
	}
}

// fill makes a part of a file take room on the disk.
func fill(file *os.File, from, to int64) error {
	if err := allocate(file, from, to-from); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// Zeros would take no room on a disk that compresses.
	_, err := io.CopyN(io.NewOffsetWriter(file, from), rand.Reader, to-from)
	return err
}
