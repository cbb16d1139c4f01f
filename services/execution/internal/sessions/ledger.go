package sessions

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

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

// Forget removes the sessions that began in the environments up to an epoch.
func (l Ledger) Forget(ctx context.Context, r Remover, through uint64) error {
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
	if err := errors.Join(err, r.Remove(ctx, sessions)); err != nil {
		return err
	}
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

const processName = "belay-forget"

// Invoked reports whether this process was started by a [Remover], and so must call [Main].
func Invoked() bool { return len(os.Args) > 0 && os.Args[0] == processName }

// Remover removes sessions in a process of its own, as an agent can turn any of their paths
// into a link, and chooses all that is in a database.
type Remover struct {
	// Program is the node's own.
	Program string
	// User is the agents', or nil for the node's.
	User *syscall.Credential
}

// Remove passes over a session that is not there.
func (r Remover) Remove(ctx context.Context, all []Session) error {
	all = slices.DeleteFunc(slices.Clone(all), func(s Session) bool { return !s.known() })
	if len(all) == 0 {
		return nil
	}
	list, err := json.Marshal(all)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, r.Program)
	cmd.Args, cmd.Env, cmd.Dir, cmd.Stdin = []string{processName}, []string{}, "/", bytes.NewReader(list)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.User}
	if words, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("remove an agent's sessions: %w: %s", err, bytes.TrimSpace(words))
	}
	return nil
}

// Main is that process, and returns its exit status.
func Main() int {
	var all []Session
	err := json.NewDecoder(os.Stdin).Decode(&all)
	if err = errors.Join(err, removeAll(all)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
