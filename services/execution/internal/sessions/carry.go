package sessions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
)

// Dir stands in a pattern for the folder that an agent names after its workspace.
const Dir = "{dir}"

// Carry says what an agent needs to restore a session in another HOME. The zero value is for
// one that has no sessions, or of which Belay does not know that.
type Carry struct {
	// Home is where a HOME has the first of the Layout's folders.
	Home string
	// Files are patterns as in a [Folder]. The first is for the session's record, unless that is in
	// the Database. The others are carried as far as there is room.
	Files []string
	// Slug returns the Dir of a workspace.
	Slug func(workspace string) string
	// Database is a pattern. Of each table, the rows that have the session's id are carried, unless
	// Rows has a condition in SQL for it.
	Database string
	Rows     map[string]string
}

// Place is where a session is, or is to be.
type Place struct {
	Carry
	// Root is a thread's HOME. No link leads out of it.
	Root string
	// Users is the agent's folder in the user's HOME, which is read in place of Root if it is set.
	Users string
	// Scratch is an empty folder that the agents' user can write, and no agent can reach.
	Scratch string
}

// ErrTooLarge says that a session cannot be carried.
var ErrTooLarge = fmt.Errorf("it is larger than %d MiB", checkpoint.MaxSession>>20)

// job is the work of one process. It reads the session with that id, unless it is to Put it.
type job struct {
	Place
	Session checkpoint.Session
	Put     bool
	// Folder is the name for Dir.
	Folder string
}

// Take reads a session. It has no files if it is not there.
func (w Worker) Take(ctx context.Context, from Place, s Session, workspace string) (checkpoint.Session, error) {
	taken := checkpoint.Session{ID: s.ID, Dir: workspace}
	if !s.known() || from.Home == "" {
		return taken, nil
	}
	out, err := w.do(ctx, job{Place: from, Session: taken})
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(out)).Decode(&taken)
	}
	return taken, err
}

// Put writes a session in place of what a HOME has of it, as if it had always been in that
// workspace. No agent may be running there.
func (w Worker) Put(ctx context.Context, to Place, layout Layout, s checkpoint.Session, workspace string) error {
	if !(Session{s.ID, layout}).known() || to.Home == "" {
		return errors.New("it is not one of this agent's")
	}
	j, moves := job{Place: to, Session: s, Put: true}, [][2]string{{s.Dir, workspace}}
	if to.Slug != nil {
		j.Folder = to.Slug(workspace)
		moves = append(moves, [2]string{"/" + to.Slug(s.Dir) + "/" + s.ID, "/" + j.Folder + "/" + s.ID})
	}
	var err error
	if s.Dir != workspace {
		j.Session.Files, err = relocate(s.Files, moves)
	}
	if err == nil {
		_, err = w.do(ctx, j)
	}
	return err
}

// relocate replaces paths. Agents check them, and a model would go on using the ones that it has seen.
func relocate(files map[string][]byte, moves [][2]string) (map[string][]byte, error) {
	var pairs []string
	for _, move := range moves {
		if strings.ContainsAny(move[0]+move[1], `"\`) || len(move[0]) < 2 {
			return nil, errors.New("its workspace has a path that cannot be replaced")
		}
		pairs = append(pairs, move[0][1:], move[1][1:]) // opencode also keeps one without its first slash.
	}
	replacer, moved, room := strings.NewReplacer(pairs...), map[string][]byte{}, 2*checkpoint.MaxSession
	for name, content := range files {
		moved[name] = nil
		for line := range bytes.Lines(content) {
			room -= len(line) + bytes.Count(line, []byte(pairs[0]))*len(pairs[1])
			if room < 0 {
				return nil, ErrTooLarge
			}
			if !bytes.Contains(line, []byte(`"signature":"`)) { // A provider refuses thoughts that were changed.
				line = []byte(replacer.Replace(string(line)))
			}
			moved[name] = append(moved[name], line...)
		}
	}
	return moved, nil
}

func (w Worker) do(ctx context.Context, j job) ([]byte, error) {
	var in bytes.Buffer
	if err := gob.NewEncoder(&in).Encode(j); err != nil {
		return nil, err
	}
	return w.run(ctx, carrierName, &in)
}

// carry is the process of a job.
func carry(in io.Reader, out io.Writer) error {
	var j job
	if err := gob.NewDecoder(in).Decode(&j); err != nil {
		return err
	}
	folder := os.DirFS(j.Users)
	if j.Users == "" {
		root, err := os.OpenRoot(j.Root)
		if err != nil {
			return err
		}
		defer root.Close()
		if j.Put {
			return j.put(root)
		}
		if folder, err = fs.Sub(root.FS(), j.Home); err != nil {
			return err
		}
	}
	b := &bundle{files: map[string][]byte{}, room: checkpoint.MaxSession}
	if err := cmp.Or(j.takeRows(folder, b), j.takeFiles(folder, b)); err != nil {
		return err
	}
	j.Session.Files = b.files
	return gob.NewEncoder(out).Encode(j.Session)
}

// bundle gathers the files of a session, within the bounds.
type bundle struct {
	files map[string][]byte
	room  int
}

func (b *bundle) add(name string, content []byte) error {
	const longestName = 512
	if len(content) > b.room || len(b.files) == checkpoint.MaxSessionFiles || len(name) > longestName {
		return ErrTooLarge
	}
	b.files[name], b.room = append(b.files[name], content...), b.room-len(content)
	return nil
}

func (j job) expand(pattern, dir string) string {
	return strings.NewReplacer(ID, j.Session.ID, Short, j.Session.ID[:8], Dir, dir).Replace(pattern)
}

// takeFiles takes nothing unless it finds the session's record.
func (j job) takeFiles(folder fs.FS, b *bundle) error {
	for i, pattern := range j.Files {
		isRecord := i == 0 && j.Database == ""
		if !isRecord && len(b.files) == 0 {
			return nil
		}
		matches, _ := fs.Glob(folder, j.expand(pattern, "*")) // Only a bad pattern fails.
		for _, match := range latestFirst(folder, matches) {
			info, err := fs.Lstat(folder, match)
			if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
				continue
			}
			err = fs.WalkDir(folder, match, func(name string, entry fs.DirEntry, err error) error {
				carried := withDir(name, pattern)
				if _, had := b.files[carried]; had || err != nil || !entry.Type().IsRegular() {
					return err
				}
				content, err := readUpTo(folder, name, b.room)
				if err == nil && (strings.Contains(pattern, ID) || namesSession(content, j.Session.ID)) {
					err = b.add(carried, content)
				}
				return err
			})
			if err != nil && isRecord {
				return err
			}
		}
	}
	return nil
}

// latestFirst decides between the files that a session has had in several workspaces.
func latestFirst(folder fs.FS, names []string) []string {
	changed := map[string]int64{}
	for _, name := range names {
		if info, err := fs.Lstat(folder, name); err == nil {
			changed[name] = info.ModTime().UnixNano()
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(changed[b], changed[a]) })
	return names
}

// withDir puts Dir in a name where its pattern has that.
func withDir(name, pattern string) string {
	parts := strings.Split(name, "/")
	if i := slices.Index(strings.Split(pattern, "/"), Dir); i >= 0 {
		parts[i] = Dir
	}
	return strings.Join(parts, "/")
}

func readUpTo(folder fs.FS, name string, most int) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > int64(most) {
		return nil, cmp.Or(err, ErrTooLarge)
	}
	return io.ReadAll(io.LimitReader(file, int64(most)+1))
}

// belongs reports whether a name is among the session's. A copy from the store could have any, such as
// that of the agent's settings.
func (j job) belongs(name string) bool {
	return fs.ValidPath(name) && slices.ContainsFunc(j.Files, func(pattern string) bool {
		for above := name; above != "."; above = path.Dir(above) {
			if matches, _ := path.Match(j.expand(pattern, Dir), above); matches {
				return true
			}
		}
		return false
	})
}

func (j job) put(home *os.Root) error {
	if err := home.MkdirAll(j.Home, 0o700); err != nil {
		return err
	}
	root, err := home.OpenRoot(j.Home)
	if err != nil {
		return err
	}
	defer root.Close()
	patterns := j.Files
	if j.Database != "" {
		patterns = append(slices.Clip(patterns), j.Database, j.Database+"-*")
	}
	for _, pattern := range patterns {
		stale, _ := fs.Glob(root.FS(), j.expand(pattern, "*")) // As above.
		for _, name := range stale {
			err = errors.Join(err, root.RemoveAll(name))
		}
	}
	write := func(name string, content []byte) error {
		return cmp.Or(root.MkdirAll(filepath.Dir(name), 0o700), root.WriteFile(name, content, 0o600))
	}
	for name, content := range j.Session.Files {
		if err == nil && j.belongs(name) {
			err = write(strings.Replace(name, Dir, j.Folder, 1), content)
		}
	}
	return cmp.Or(err, j.putRows(write))
}
