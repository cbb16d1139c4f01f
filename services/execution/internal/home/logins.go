package home

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

const (
	// lookEvery is how often the two copies of a login are compared. A watch would be lost with
	// the folder that it is on, and sees nothing of other machines on a shared disk.
	lookEvery = 200 * time.Millisecond
	mostLogin = 1 << 20
)

// record says what a HOME has of the user's. It lies beside that, out of the agent's reach.
type record struct {
	Settings []string `json:"settings,omitempty"`
	Logins   []*loan  `json:"logins,omitempty"`
}

func (f Folder) recordFile() string { return filepath.Join(f.Path, "furniture.json") }

// readRecord takes a damaged one for none. Then no login goes back, which is the safe side.
func (f Folder) readRecord() (r record) {
	if content, err := os.ReadFile(f.recordFile()); err != nil || json.Unmarshal(content, &r) != nil {
		return record{}
	}
	return r
}

func (f Folder) writeRecord(r record) error {
	content, _ := json.Marshal(r) // It is all plain data.
	if err := os.WriteFile(f.recordFile()+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(f.recordFile()+".new", f.recordFile())
}

// A loan is a login that a thread has a copy of.
type loan struct {
	Item
	// Given has the digests of the grants as the thread was last given them.
	Given map[string]digests `json:"given,omitempty"`

	// users is the user's file as it then was, and seen are both files as of the last look.
	users []byte
	seen  [2]fs.FileInfo
	// first is the thread's copy as it was first given.
	first []byte
}

var (
	// lending makes the threads of a node take turns with the user's files, and guards lenders.
	lending sync.Mutex
	// lenders has the record of each Folder whose logins are being kept in step.
	lenders = map[string]*record{}
)

// lend gives the thread those of the logins that the user has.
func (f Folder) lend(ctx context.Context, furniture Furniture, r record) error {
	lending.Lock()
	defer lending.Unlock()
	owed := r.Logins
	r.Logins = nil
	for _, item := range furniture.Logins {
		l := &loan{Item: item}
		for _, earlier := range owed {
			if earlier.Item == item {
				l = earlier
			}
		}
		if _, err := os.Stat(item.From); err == nil {
			r.Logins = append(r.Logins, l)
		}
	}
	if len(r.Logins) == 0 {
		return nil
	}
	if err := f.compare(&r, furniture); err != nil {
		return err
	}
	lenders[f.Path] = &r
	go func() {
		ticks := time.NewTicker(lookEvery)
		defer ticks.Stop()
		for mine := true; mine; {
			select {
			case <-ticks.C:
			case <-ctx.Done():
			}
			lending.Lock()
			mine = lenders[f.Path] == &r
			if mine && ctx.Err() != nil {
				f.takeBack()
			} else if mine {
				if err := f.compare(&r, furniture); err != nil {
					furniture.Notice(fmt.Sprintf("The agent's login could not be kept up to date: %v.", err))
				}
			}
			lending.Unlock()
		}
	}()
	return nil
}

// compare brings the two copies of each login in step, if either has changed.
func (f Folder) compare(r *record, furniture Furniture) (err error) {
	for _, l := range r.Logins {
		users, _ := os.Stat(l.From) // To be missing is a state like any other.
		threads, _ := os.Lstat(filepath.Join(f.Home(), l.To))
		if same(users, l.seen[0]) && same(threads, l.seen[1]) {
			continue
		}
		l.seen = [2]fs.FileInfo{users, threads}
		before := l.Given
		err = errors.Join(err, f.enter(func(root *os.Root) error {
			if err := l.collect(root); err != nil {
				const text = "A refreshed login could not be written to %s (%v), so only this thread has it."
				furniture.Notice(fmt.Sprintf(text, l.From, err))
				return nil
			}
			return l.give(root, furniture)
		}))
		if !maps.EqualFunc(before, l.Given, maps.Equal) {
			err = errors.Join(err, f.writeRecord(*r))
		}
	}
	return err
}

func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// collect puts the tokens that the thread has refreshed into the user's file. All else in that
// stays, and so do the real keys for which the thread has placeholders.
func (l *loan) collect(root *os.Root) error {
	for {
		content, own, _ := read(root.OpenFile, l.To, mostLogin) // What cannot be read has no grants.
		_, threads := parseLogin(content)
		content, info, _ := read(os.OpenFile, l.From, mostLogin)
		login, users := parseLogin(content)
		refreshed := false
		for path, g := range threads {
			if old, ok := users[path]; ok && g.passOn(old, l.Given[path], own.ModTime().After(info.ModTime())) {
				refreshed = true
			}
		}
		if !refreshed {
			return nil
		}
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(login) // It came from JSON.
		if err := rewrite(disk.Resolved(l.From), text.Bytes(), info); !errors.Is(err, errOvertaken) {
			return err
		}
	}
}

var errOvertaken = errors.New("another program has written the file meanwhile")

// rewrite replaces a file of the user's in one step, if it is still as it was read.
func rewrite(path string, content []byte, was fs.FileInfo) error {
	write := func(path string, flag int) error {
		file, err := os.OpenFile(path, os.O_WRONLY|flag, was.Mode().Perm())
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		return errors.Join(err, file.Truncate(int64(len(content))), file.Sync(), file.Close())
	}
	draft := path + ".belay-" + rand.Text()
	defer os.Remove(draft)
	err := write(draft, os.O_CREATE|os.O_EXCL)
	if now, _ := os.Stat(path); !same(now, was) {
		return errOvertaken
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil && !disk.Full(err) { // A file that is mounted by itself can only be written in place.
		return write(path, 0)
	}
	return err
}

// give copies the user's file to the thread, if that has changed or the thread has older tokens.
func (l *loan) give(root *os.Root, furniture Furniture) error {
	content, _, err := read(os.OpenFile, l.From, mostLogin)
	if absent(err) { // The user has logged out.
		l.Given, l.users = nil, nil
		return remove(root, l.To)
	}
	if !json.Valid(content) { // It is being written, or the agent could not have used it either.
		return nil
	}
	hidden := l.withoutNewKeys([]byte(replacer(furniture.Replace).Replace(string(content))))
	_, wanted := parseLogin(hidden)
	own, info, _ := read(root.OpenFile, l.To, mostLogin)
	_, threads := parseLogin(own)
	// A refresh since the look is for the next look to collect.
	if now, _ := root.Lstat(l.To); l.users != nil && info != nil && !same(now, l.seen[1]) {
		l.seen = [2]fs.FileInfo{}
		return nil
	}
	stale := !bytes.Equal(content, l.users)
	given := map[string]digests{}
	for path, g := range wanted {
		given[path] = g.digests()
		stale = stale || threads != nil && !maps.Equal(threads[path].digests(), given[path])
	}
	if !stale {
		return nil
	}
	furniture.Hide(tokens(wanted))
	if err := put(root, l.To, hidden, 0o600); err != nil {
		return err
	}
	l.Given, l.users = given, content
	return nil
}

var apiKey = regexp.MustCompile(`("\w*(?i:key)"\s*:\s*)("(?:[^"\\]|\\.)*")`)

// withoutNewKeys withholds an API key that the user has stored since the start, as that has no
// placeholder yet. The agent's next process gets one.
func (l *loan) withoutNewKeys(login []byte) []byte {
	if l.first == nil {
		l.first = login
	}
	return apiKey.ReplaceAllFunc(login, func(member []byte) []byte {
		if bytes.Contains(l.first, apiKey.FindSubmatch(member)[2]) {
			return member
		}
		return apiKey.ReplaceAll(member, []byte(`$1"withheld"`))
	})
}

// settle ends the loans of a thread whose agent is gone.
func (f Folder) settle() {
	lending.Lock()
	defer lending.Unlock()
	f.takeBack()
}

// takeBack needs the lock. A login whose refresh cannot go back stays, and so does its record.
func (f Folder) takeBack() {
	delete(lenders, f.Path)
	r := f.readRecord()
	lent := r.Logins
	r.Logins = nil
	for _, l := range lent {
		err := f.enter(func(root *os.Root) error {
			if err := l.collect(root); err != nil {
				return err
			}
			return remove(root, l.To)
		})
		if err != nil {
			r.Logins = append(r.Logins, l)
		}
	}
	if len(r.Logins) < len(lent) {
		_ = f.writeRecord(r) // A loan of a file that is gone does no harm.
	}
}

// Settle gives the user the logins that were refreshed just before their agents ended. Call it
// at a node's start and end, as the tokens that they replace may no longer work.
func Settle(data string, user *runas.User) error {
	entries, err := os.ReadDir(filepath.Join(data, Area))
	for _, entry := range entries {
		Folder{Path: filepath.Join(data, Area, entry.Name()), User: user}.settle()
	}
	if absent(err) {
		return nil
	}
	return err
}
