package worktree

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/pkg/git"
)

const cacheFile = "cache"

// cache is what the last survey found out. It only saves time, and may be deleted.
type cache struct {
	Repos map[string]repoNote
	Files map[string]fileNote
}

type repoNote struct {
	// Rules is a hash of all that decides how the repository converts its files.
	Rules string
	// Index is that of the index from which the shadow's copy was made.
	Index stat
}

// fileNote holds for as long as the file has the same Stat.
type fileNote struct {
	Stat stat
	// Raw is the id of its bytes.
	Raw string
	// Converted is set if git had to read the file. It holds under the same Rules.
	Converted *conversion
}

type conversion struct {
	// Clean is what git would commit, given that its index has Index.
	Index, Clean git.Entry
	Form         form
}

// stat changes whenever a file does.
type stat struct {
	Mode              uint32
	Inode             uint64
	Size              int64
	Modified, Changed int64
}

func lstat(path string) (stat, error) {
	var s unix.Stat_t
	if err := unix.Lstat(path, &s); err != nil {
		return stat{}, err
	}
	return stat{Mode: uint32(s.Mode), Inode: s.Ino, Size: s.Size, Modified: s.Mtim.Nano(), Changed: s.Ctim.Nano()}, nil //nolint:unconvert // Not on macOS.
}

// mode is git's for the file, or empty for what git cannot keep.
func (s stat) mode() string {
	switch {
	case s.Mode&unix.S_IFMT == unix.S_IFLNK:
		return git.Symlink
	case s.Mode&unix.S_IFMT != unix.S_IFREG:
		return ""
	case s.Mode&0o100 != 0:
		return git.Executable
	}
	return git.Regular
}

func (s stat) isFolder() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// settled reports whether a write after the time now would show in s. File systems
// keep time in ticks, and two writes within one look the same.
func (s stat) settled(now time.Time) bool {
	tick := 20 * time.Millisecond
	if s.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return s.Changed < now.Add(-tick).UnixNano()
}

func (n fileNote) equal(o fileNote) bool {
	return n.Stat == o.Stat && n.Raw == o.Raw && (n.Converted == o.Converted || n.Converted != nil && o.Converted != nil && *n.Converted == *o.Converted)
}
