package execution

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/shim"
)

// The parts of the data folder that are for agents, besides their workspaces.
const (
	attachmentsDir = "attachments"
	presetsDir     = "presets"
	// homeDir is for a user that has no home of its own.
	homeDir = "home"
)

// confinement keeps agents and setup commands from what is Belay's own.
type confinement struct {
	secrets secrets
	user    *runas.User
	// environ is what their variables are chosen from.
	environ []string
	// program is this binary, which they start as the MCP bridge.
	program string
}

func confine(env service.Env, data string) (c confinement, err error) {
	c.environ = os.Environ()
	if c.program, err = os.Executable(); err != nil {
		return c, err
	}
	if c.user, err = runas.Lookup(env.Config.Execution.RunAs); err != nil {
		return c, err
	}
	if c.user != nil {
		if err := c.makeRoom(data); err != nil {
			return c, fmt.Errorf("execution.run_as is %s, but %w", env.Config.Execution.RunAs, err)
		}
	}
	c.secrets = findSecrets(env, data)
	return c, nil
}

// makeRoom opens the way to the user's workspaces, and gives it its own variables.
func (c *confinement) makeRoom(data string) error {
	attachments, presets := filepath.Join(data, attachmentsDir), filepath.Join(data, presetsDir)
	err := errors.Join(os.MkdirAll(attachments, 0o700), os.MkdirAll(presets, 0o700), c.user.Admit(filepath.Dir(data), data, attachments), c.user.Show(presets))
	if err != nil {
		return err
	}
	for _, path := range []string{data, c.program} {
		if err := c.user.Do(func() error { return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) }); err != nil {
			return fmt.Errorf("that user cannot reach %s (%w): move it, or run chmod o+x on it and the folders above it", path, err)
		}
	}
	home := c.user.Home
	if info, err := os.Stat(home); err != nil || !c.user.Owns(info) {
		home = filepath.Join(data, homeDir)
		if err := errors.Join(os.MkdirAll(home, 0o700), os.Chown(home, int(c.user.Uid), int(c.user.Gid))); err != nil {
			return err
		}
	}
	// The node's folder for temporary files may be closed to others.
	c.environ = slices.DeleteFunc(c.environ, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "HOME" || name == "USER" || name == "TMPDIR"
	})
	c.environ = append(c.environ, "HOME="+home, "USER="+c.user.Name)
	return nil
}

// confined returns spec with the user and the view of all code that an agent can choose.
func (n *node) confined(spec Spec) Spec {
	if n.user != nil {
		spec.User = &n.user.Credential
	}
	spec.View = shim.View{
		Hide: slices.Concat(n.secrets.paths(), n.config.Hide),
		Keep: []string{spec.Dir, filepath.Join(n.data, homeDir)},
	}
	return spec
}

// confined adds to that view what the environment's own trees are given.
func (e *environment) confined(spec Spec) (Spec, error) {
	n := e.node
	// Attachments that come later can only appear in a folder that is in sight now.
	attachments := e.traces().attachments(e.seat.Child)
	spec = n.confined(spec)
	spec.View.Show = []string{attachments, filepath.Join(n.data, presetsDir), n.program}
	return spec, errors.Join(os.MkdirAll(attachments, 0o700), n.user.Show(attachments))
}
