package worktree

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// shadow is the worker's own repository for a Folder.
type shadow struct {
	Folder
	format string
	repo   git.Runner
	temps  atomic.Int64
	// hidden are Hidden as the paths of a State.
	hidden []string

	cache   keptCache
	trees   memo[commitAt, git.Tree]
	indexes memo[indexAt, []string]

	mu sync.Mutex
	// borrowed are the object folders of the repositories that have been found.
	borrowed []string
}

// commitAt is a commit whose files lie under a path.
type commitAt struct{ commit, path string }

// indexAt is one version of the index of the repository at a path.
type indexAt struct {
	path string
	stat stat
}

func openShadow(f Folder) (*shadow, error) {
	sh := &shadow{Folder: f, format: git.FormatOf(f.Began)}
	sh.setTop(f.Top)
	if err := sh.reopen(); err != nil {
		return nil, err
	}
	// A named folder's first commit is yet to be made, in the format of its repository.
	if own, _, found := gitdir.Enclosing(f.Path); found && f.Named && f.Began == "" {
		args := []string{"config", "--file", filepath.Join(own.Common, "config"), "extensions.objectformat"}
		if format, err := sh.userGit().Output(context.Background(), args...); err == nil {
			sh.format = format
		}
	}
	var err error
	sh.repo, err = git.BareAs(f.Shadow, sh.format)
	sh.repo.Supervised = true
	return sh, err
}

// reopen begins a new task.
func (sh *shadow) reopen() error {
	sh.borrowed = nil
	sh.trees.age()
	sh.indexes.age()
	return errors.Join(os.RemoveAll(sh.file("scratch")), os.MkdirAll(sh.file("scratch"), 0o700))
}

func (sh *shadow) setTop(top string) {
	sh.Top, sh.hidden = top, nil
	for _, path := range sh.Hidden {
		hidden, _ := disk.Within(top, path)
		sh.hidden = append(sh.hidden, hidden)
	}
}

func (sh *shadow) file(name string) string { return filepath.Join(sh.Shadow, name) }

// temp returns a new name in a folder that the next task empties.
func (sh *shadow) temp(name string) string {
	return sh.file(fmt.Sprintf("scratch/%s-%d", name, sh.temps.Add(1)))
}

// readNote returns the zero value if the shadow has no such file, or a damaged one.
func readNote[T any](sh *shadow, name string) T {
	var note, none T
	content, err := os.ReadFile(sh.file(name))
	if err != nil || gob.NewDecoder(bytes.NewReader(content)).Decode(&note) != nil {
		return none
	}
	return note
}

func (sh *shadow) writeNote(name string, note any) error {
	file, err := os.Create(sh.temp(name))
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(file).Encode(note), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), sh.file(name))
}

// abs returns where a path of a State is.
func (sh *shadow) abs(path string) string { return filepath.Join(sh.Top, path) }

// scope is the path of the workspace in a State.
func (sh *shadow) scope() string {
	return strings.TrimPrefix(strings.TrimPrefix(sh.Path, sh.Top), "/")
}

func (sh *shadow) hides(path string) bool {
	return slices.ContainsFunc(sh.hidden, func(hidden string) bool { return within(hidden, path) })
}

// within reports whether path is dir, or lies in it. Every path lies in an empty dir.
func within(dir, path string) bool {
	rest, has := strings.CutPrefix(path, dir)
	return has && (dir == "" || rest == "" || rest[0] == '/')
}

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func mapped[T any](items []T, f func(T) string) []string {
	results := make([]string, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// borrow lets the shadow read the objects of a repository.
func (sh *shadow) borrow(repo gitdir.Repository) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if objects := git.Quote(filepath.Join(repo.Common, "objects")); !slices.Contains(sh.borrowed, objects) {
		sh.borrowed = append(sh.borrowed, objects)
	}
}

// pooled has a git read the objects of every repository, and write to the shadow's.
func (sh *shadow) pooled(r git.Runner) git.Runner {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	borrowed := strings.Join(sh.borrowed, ":")
	return r.With("GIT_OBJECT_DIRECTORY="+sh.file("objects"), "GIT_ALTERNATE_OBJECT_DIRECTORIES="+borrowed)
}

// bare is a git that knows objects, and no one's settings.
func (sh *shadow) bare() git.Runner { return sh.pooled(sh.repo) }

// userGit is git as the agent has it. These few settings would only have it refuse a
// file that it can commit, or write to a repository for the sake of a copied index.
func (sh *shadow) userGit() git.Runner {
	return configured(git.Runner{Dir: sh.Top, Env: os.Environ(), UserConfig: true, Supervised: true},
		"core.safecrlf=false", "core.splitIndex=false", "core.untrackedCache=false", "core.ignoreStat=false",
		"index.sparse=false", "submodule.recurse=false")
}

// store writes files to the shadow byte for byte, and returns their ids.
func (sh *shadow) store(ctx context.Context, files []string) ([]string, error) {
	if len(files) == 0 {
		return nil, nil
	}
	return sh.bare().Lines(ctx, mapped(files, git.Quote), "hash-object", "-w", "--no-filters", "--stdin-paths")
}

// pack keeps objects in the shadow, where no one's git gc can remove them, and opens their pack.
func (sh *shadow) pack(ctx context.Context, objects []string) (*os.File, error) {
	if err := sh.joinPacks(ctx); err != nil {
		return nil, err
	}
	prefix := sh.file("objects/pack/checkpoint")
	// Deltas that name their base by its distance stay valid when packs are joined.
	names, err := sh.bare().Lines(ctx, objects, "pack-objects", "--quiet", "--delta-base-offset", prefix)
	if err != nil {
		return nil, err
	}
	return os.Open(prefix + "-" + names[0] + ".pack")
}

// joinPacks keeps a long thread's packs from slowing every git down.
func (sh *shadow) joinPacks(ctx context.Context) error {
	const most = 64
	packs := sh.file("objects/pack")
	names, err := fs.Glob(os.DirFS(packs), "checkpoint-*.pack")
	if err != nil || len(names) < most {
		return err
	}
	joined, err := checkpoint.NewPack(sh.file("scratch"), sh.format)
	if err != nil {
		return err
	}
	defer joined.Close()
	for _, name := range names {
		pack, err := os.Open(filepath.Join(packs, name))
		if err != nil {
			return err
		}
		if err := errors.Join(joined.Add(pack), pack.Close()); err != nil {
			return err
		}
	}
	pack, err := joined.Finish()
	if err == nil {
		err = sh.repo.Stream(ctx, io.Discard, pack, "index-pack", "--stdin")
	}
	for _, name := range names {
		for _, extension := range []string{".idx", ".rev", ".pack"} {
			if err == nil {
				err = os.RemoveAll(filepath.Join(packs, strings.TrimSuffix(name, ".pack")+extension))
			}
		}
	}
	return err
}

// cleanUp follows a failure. It drops what may have caused that, or may now take up the
// disk's last room: the cache, half-written files, and objects that a power cut emptied.
func (sh *shadow) cleanUp() {
	// Whatever stays is met again by the next attempt, which reports it.
	cache, scratch := sh.file(cacheFile), sh.file("scratch")
	_ = errors.Join(os.RemoveAll(cache), os.RemoveAll(scratch), os.Mkdir(scratch, 0o700), gitdir.Sweep(sh.Shadow))
	loose, _ := fs.Glob(os.DirFS(sh.Shadow), "objects/??/*")
	for _, name := range loose {
		if info, err := os.Lstat(sh.file(name)); err == nil && info.Size() == 0 {
			_ = os.Remove(sh.file(name))
		}
	}
}

// memo has what a worker's last survey read, for the next one. A key must say all that
// its value depends on, as other workers may use the folder in between. No one may
// change a value.
type memo[K comparable, V any] struct {
	mu         sync.Mutex
	last, next map[K]V
}

// get reads a value unless it has it.
func (m *memo[K, V]) get(key K, read func() (V, error)) (value V, err error) {
	m.mu.Lock()
	value, has := m.next[key]
	if !has {
		value, has = m.last[key]
	}
	m.mu.Unlock()
	if !has {
		if value, err = read(); err != nil {
			return value, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.next[key] = value
	return value, nil
}

// age forgets what has not been asked for since the last time. Each task begins with it.
func (m *memo[K, V]) age() { m.last, m.next = m.next, map[K]V{} }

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

// writeCache skips the write while only a few notes have changed: it is quicker for the
// next worker to read those files again than for this one to write all the notes.
func (sh *shadow) writeCache(c cache, changes int) (err error) {
	const share = 64
	kept := &sh.cache
	due := !maps.Equal(c.Repos, kept.Repos) || kept.unwritten+changes > len(c.Files)/share
	kept.cache, kept.unwritten = c, kept.unwritten+changes
	if !due {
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

// lstatAt starts from an open folder, so that the kernel need not walk the whole path for each file.
func lstatAt(folder int, path string) (stat, error) {
	var s unix.Stat_t
	if err := unix.Fstatat(folder, path, &s, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return stat{}, err
	}
	mode := uint32(s.Mode) //nolint:unconvert // Not on macOS.
	return stat{Mode: mode, Inode: s.Ino, Size: s.Size, Modified: s.Mtim.Nano(), Changed: s.Ctim.Nano()}, nil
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
	return n.Stat == o.Stat && n.Raw == o.Raw &&
		(n.Converted == o.Converted || n.Converted != nil && o.Converted != nil && *n.Converted == *o.Converted)
}
