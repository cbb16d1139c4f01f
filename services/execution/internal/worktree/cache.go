package worktree

import (
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/git"
)

const cacheFile = "cache"

// cache is what the last survey found out. It only saves time, and may be deleted.
type cache struct {
	Repos map[string]repoNote
	Files map[string]fileNote
}

// keptCache is a cache in a worker's memory.
type keptCache struct {
	cache
	// file is the stat of the cache's file, which lacks as many notes as unwritten says.
	file      stat
	unwritten int
}

// readCache goes by the file if anyone else has written or removed that.
func (sh *shadow) readCache() cache {
	if now, err := lstat(sh.file(cacheFile)); err != nil || now != sh.cache.file {
		sh.cache = keptCache{cache: readNote[cache](sh, cacheFile), file: now}
	}
	if sh.cache.Files == nil {
		sh.cache.Files = map[string]fileNote{}
	}
	return sh.cache.cache
}

// writeCache leaves a few changed notes unwritten, as their files are read again sooner
// than all notes are written.
func (sh *shadow) writeCache(c cache, changes int) (err error) {
	const share = 64
	kept := &sh.cache
	due := !maps.Equal(c.Repos, kept.Repos) || kept.unwritten+changes > len(c.Files)/share
	if kept.cache, kept.unwritten = c, kept.unwritten+changes; !due {
		return nil
	}
	if err := sh.writeNote(cacheFile, c); err != nil {
		return err
	}
	kept.unwritten = 0
	kept.file, err = lstat(sh.file(cacheFile))
	return err
}

type repoNote struct {
	// Rules is a hash of all that decides how the repository converts its files.
	Rules string
	// Index is that of the index from which the shadow's copy was made.
	Index stat
	// Copy is that of the copy. Git rewrites it when it finds that a file was only touched.
	Copy stat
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

func lstat(path string) (stat, error) { return lstatAt(unix.AT_FDCWD, path) }

// lstatAt saves the kernel the way to an open folder.
func lstatAt(folder int, path string) (stat, error) {
	var s unix.Stat_t
	if err := unix.Fstatat(folder, path, &s, unix.AT_SYMLINK_NOFOLLOW); err != nil {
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
