// Package sessions moves and removes what agents keep of a thread's conversation outside its workspace.
//
// A preset says in a [Carry] what its agent needs to restore a session in another HOME (carry.go, rows.go).
//
// It says in a [Layout] where its agent keeps one. The node notes each session that it opens
// in the user's own HOME in a [Ledger].
// When a thread is deleted or redacted, a process with the agents' rights removes those
// sessions, and nothing that lacks one's id (worker.go).
package sessions

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	_ "modernc.org/sqlite" // The driver.

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// In a pattern, these stand for the session's id and for its first eight characters.
const (
	ID    = "{id}"
	Short = "{short}"
)

// UUID is the form of most agents' ids.
const UUID = `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`

// Layout says where an agent keeps its sessions. The zero value is for one that keeps none,
// or of which Belay does not know that.
type Layout struct {
	// Form is a regular expression for an id. An agent chooses those, and they go into paths.
	Form    string   `json:"form"`
	Folders []Folder `json:"folders"`
}

// Folder has patterns, as for [fs.Glob], of what lies under Path.
type Folder struct {
	Path string `json:"path"`
	// Files are files and folders that belong to one session. Each has ID, or else Short,
	// and must then have the id near its start.
	Files []string `json:"files,omitempty"`
	// Databases are SQLite's, with rows of all sessions.
	Databases []string `json:"databases,omitempty"`
	// Aside are files that only the session's records tie to it, such as long outputs. A
	// key is that of a JSON member in those, whose value's last element replaces ID.
	Aside map[string]string `json:"aside,omitempty"`
	// Named is Aside for a common word, which counts only at the top level of a record. Further
	// down, it may be a tool's input.
	Named map[string]string `json:"named,omitempty"`
}

// Session is one that an agent has had.
type Session struct {
	ID     string `json:"id"`
	Layout Layout `json:"layout"`
}

// known reports whether the layout has anything to say about the session.
func (s Session) known() bool {
	matches, _ := regexp.MatchString("^(?:"+s.Layout.Form+")$", s.ID) // A damaged form matches nothing.
	return matches && len(s.ID) >= 8
}

// removeAll rewrites each database only once, as that takes long and keeps its agents waiting.
func removeAll(all []Session) (err error) {
	databases := map[string]bool{}
	for _, s := range all {
		err = errors.Join(err, s.remove(databases))
	}
	for path := range databases {
		err = errors.Join(err, inDatabase(path, rewrite))
	}
	return err
}

// remove notes the databases that the session may have been in. It can be repeated after a
// failure, as what names other files goes after them.
func (s Session) remove(databases map[string]bool) error {
	for _, folder := range s.Layout.Folders {
		if !s.known() || !filepath.IsAbs(folder.Path) {
			continue
		}
		for _, path := range folder.glob(folder.Databases...) {
			databases[path] = true
			remove := func(ctx context.Context, db *sql.DB) error { return deleteRows(ctx, db, s.ID, folder.removeAside) }
			if err := inDatabase(path, remove); err != nil {
				return err
			}
		}
		for _, pattern := range folder.Files {
			for _, path := range folder.glob(strings.NewReplacer(ID, s.ID, Short, s.ID[:8]).Replace(pattern)) {
				if !strings.Contains(pattern, ID) && !startsWith(path, s.ID) {
					continue
				}
				if err := folder.removeFile(path); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (f Folder) glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(f.Path), pattern) // Only a bad pattern fails.
		for _, name := range names {
			paths = append(paths, filepath.Join(f.Path, name))
		}
	}
	return paths
}

// head is the part of a file in which a pattern with Short needs the id.
const head = 256

func namesSession(content []byte, id string) bool {
	return bytes.Contains(content[:min(len(content), head)], []byte(id))
}

func startsWith(path, id string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, head)) // What cannot be read proves nothing.
	return namesSession(start, id)
}

func (f Folder) removeFile(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && len(f.Aside)+len(f.Named) > 0 {
		records, err := os.ReadFile(path)
		if err == nil {
			err = f.removeAside(records)
		}
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(path)
}

// member matches a JSON member whose value is a path or a name, or a list that starts with
// one. Text within a string does not match, as its quotes are escaped: an agent may well
// have listed other sessions' files.
var member = regexp.MustCompile(`[{,]"(\w+)":\[?"(?:[^"\\]*/)?([\w-][\w.-]*)"`)

func (f Folder) removeAside(records []byte) (err error) {
	for record := range bytes.Lines(records) {
		for _, found := range member.FindAllSubmatch(record, -1) {
			key, name := string(found[1]), string(found[2])
			pattern, ok := f.Aside[key]
			if named, common := f.Named[key]; common {
				var top map[string]any
				pattern, ok = named, json.Unmarshal(record, &top) == nil && top[key] == name
			}
			if !ok {
				continue
			}
			for _, path := range f.glob(strings.ReplaceAll(pattern, ID, name)) {
				err = errors.Join(err, removeWithCopies(path))
			}
		}
	}
	return err
}

// removeWithCopies also removes the files beside path that were given the same content at the
// same moment. opencode can write a long output twice, and name only one of the files.
func removeWithCopies(path string) error {
	original, err := os.Lstat(path)
	if err != nil || !original.Mode().IsRegular() {
		return err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		other := filepath.Join(filepath.Dir(path), entry.Name())
		info, gone := entry.Info()
		if gone != nil || other == path || info.Size() != original.Size() ||
			info.ModTime().Sub(original.ModTime()).Abs() > time.Second {
			continue
		}
		if text, _ := os.ReadFile(other); len(text) > 0 && bytes.Equal(text, content) {
			err = errors.Join(err, os.Remove(other))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(path)
}

// keyed lists the columns, of whichever table, in which agents have a session's id. So a
// table that a later version adds is covered too.
const keyed = `SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
	WHERE t.type = 'table' AND c.name IN ('id', 'session_id', 'thread_id', 'aggregate_id')`

// inDatabase works on one that other sessions' agents may be using.
func inDatabase(path string, work func(context.Context, *sql.DB) error) error {
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(5000)&_pragma=foreign_keys(1)"}
	db, err := sql.Open("sqlite", address.String())
	if err == nil {
		err = errors.Join(work(context.Background(), db), db.Close()) // The process is killed if it takes too long.
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// deleteRows removes a session. First it shows see each value that is to go.
func deleteRows(ctx context.Context, db *sql.DB, id string, see func([]byte) error) (err error) {
	var selections []string
	err = eachRow(ctx, db, keyed, nil, func(names [][]byte) error {
		table := strings.ReplaceAll(string(names[0]), `"`, `""`)
		selections = append(selections, fmt.Sprintf(`FROM "%s" WHERE "%s" = ?`, table, names[1]))
		return nil
	})
	for _, selection := range selections {
		if err == nil {
			err = eachRow(ctx, db, "SELECT * "+selection, []any{id}, func(values [][]byte) (err error) {
				for _, value := range values {
					err = errors.Join(err, see(value))
				}
				return err
			})
		}
	}
	for _, selection := range selections {
		if err == nil {
			_, err = db.ExecContext(ctx, "DELETE "+selection, id) //nolint:gosec // The names are quoted.
		}
	}
	return err
}

// rewrite gets deleted rows, and all that they were before, out of the free pages and the log.
func rewrite(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "VACUUM")
	var busy, pages, moved int
	if err == nil {
		err = db.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &pages, &moved)
	}
	if busy != 0 {
		return errors.New("its log cannot be emptied while another program reads it")
	}
	return err
}

// querier is a database, or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func eachRow(ctx context.Context, db querier, query string, args []any, see func(values [][]byte) error) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	values, targets := make([][]byte, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(targets...); err == nil {
			err = see(values)
		}
	}
	return errors.Join(err, rows.Err())
}

// Ledger is a folder of the node's, with a file for each session that a family has had here.
// The journal could not say where they are, as an agent's configuration may have changed since.
type Ledger string

type entry struct {
	Session
	// Epoch is that of an environment that had the session.
	Epoch uint64 `json:"epoch"`
}

// Note lasts through a power cut. Call it before the session gets a prompt.
func (l Ledger) Note(s Session, epoch uint64) error {
	if !s.known() {
		return nil
	}
	session, err := json.Marshal(s)
	if err != nil {
		return err
	}
	path := filepath.Join(string(l), fmt.Sprintf("%.8x", sha256.Sum256(session)))
	if _, err := read(path); err == nil {
		return nil
	}
	return disk.WriteJSON(path, entry{s, epoch})
}

func read(path string) (e entry, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &e)
	}
	return e, err
}

// Find returns the session with an id, if it has been noted.
func (l Ledger) Find(id string) (Session, bool) {
	files, _ := os.ReadDir(string(l)) // Most families have none.
	for _, file := range files {
		if e, err := read(filepath.Join(string(l), file.Name())); err == nil && e.ID == id {
			return e.Session, true
		}
	}
	return Session{}, false
}

// Forget removes the sessions that began in the environments up to an epoch.
func (l Ledger) Forget(ctx context.Context, w Worker, through uint64) error {
	files, err := os.ReadDir(string(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var sessions []Session
	var paths []string
	for _, file := range files {
		path := filepath.Join(string(l), file.Name())
		e, failed := read(path)
		// One that is not whole is being written, or its session never had a prompt.
		if _, unreadable := errors.AsType[*fs.PathError](failed); unreadable {
			err = errors.Join(err, failed)
		} else if failed == nil && e.Epoch <= through {
			sessions, paths = append(sessions, e.Session), append(paths, path)
		}
	}
	if err := errors.Join(err, w.Remove(ctx, sessions)); err != nil {
		return err
	}
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
