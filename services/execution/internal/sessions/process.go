package sessions

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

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
