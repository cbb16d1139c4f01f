package sessions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// The names that a worker's process has.
const (
	removerName = "belay-forget"
	carrierName = "belay-session"
)

// Invoked reports whether this process was started by a [Worker], and so must call [Main].
func Invoked() bool {
	return len(os.Args) > 0 && (os.Args[0] == removerName || os.Args[0] == carrierName)
}

// Worker handles sessions in a process of its own, as an agent can turn any of their paths
// into a link or a pipe, and chooses all that is in a database.
type Worker struct {
	// Program is the node's own.
	Program string
	// User is the agents', or nil for the node's.
	User *syscall.Credential
}

// Remove passes over a session that is not there.
func (w Worker) Remove(ctx context.Context, all []Session) error {
	all = slices.DeleteFunc(slices.Clone(all), func(s Session) bool { return !s.known() })
	if len(all) == 0 {
		return nil
	}
	list, err := json.Marshal(all)
	if err == nil {
		_, err = w.run(ctx, removerName, bytes.NewReader(list))
	}
	if err != nil {
		return fmt.Errorf("remove an agent's sessions: %w", err)
	}
	return nil
}

func (w Worker) run(ctx context.Context, name string, input io.Reader) ([]byte, error) {
	cmd := exec.CommandContext(ctx, w.Program)
	cmd.Args, cmd.Env, cmd.Dir, cmd.Stdin = []string{name}, []string{}, "/", input
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: w.User}
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", cmp.Or(context.Cause(ctx), err), bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}

// Main is that process, and returns its exit status.
func Main() int {
	var err error
	if os.Args[0] == carrierName {
		err = carry(os.Stdin, os.Stdout)
	} else {
		var all []Session
		err = json.NewDecoder(os.Stdin).Decode(&all)
		err = errors.Join(err, removeAll(all))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
