package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// The parts of the data folder that are for agents, besides their workspaces.
const (
	AttachmentsDir = "attachments"
	PresetsDir     = "presets"
	// homeDir is for a user that has no home of its own.
	homeDir = "home"
)

// Confinement keeps agents and setup commands from what is Belay's own.
type Confinement struct {
	// User is nil if they run as the node's own.
	User *runas.User
	// Environ is what their variables are chosen from.
	Environ []string
	// Program is this binary, which they start as the MCP bridge.
	Program string

	data string
	// personal is set under belay up.
	personal bool
	// hide are the further paths that no agent may see, though a folder above them is in sight.
	hide []string
	// roots are those of the workspaces that lie among the system's folders, where every tree would see them.
	roots []string
	// rules returns the policy as the configuration file now has it.
	rules func() config.Approval
	// secrets are the files and folders with which an agent could act as Belay, change its
	// policy, or read other threads. held has them open, so that each is found again if it is moved.
	secrets []string
	held    []*os.File
}

// Confine returns the confinement of a node with that data folder. Close it afterwards.
func Confine(env service.Env, data string) (c *Confinement, err error) {
	c = &Confinement{Environ: os.Environ(), data: data, personal: env.Resident != nil, rules: latestRules(env)}
	if c.Program, err = os.Executable(); err != nil {
		return nil, err
	}
	if c.User, err = runas.Lookup(env.Config.Execution.RunAs); err != nil {
		return nil, err
	}
	if c.User != nil {
		if err := c.makeRoom(data); err != nil {
			return nil, fmt.Errorf("execution.run_as is %s, but %w", env.Config.Execution.RunAs, err)
		}
	}
	c.findSecrets(env, data)
	c.hide = slices.Clone(env.Config.Execution.Hide)
	for _, root := range env.Config.Execution.WorkspaceRoots {
		above := func(m sandbox.Mount) bool { return sandbox.Within(m.From, filepath.Dir(root)) }
		if slices.ContainsFunc(sandbox.System(), above) {
			c.roots = append(c.roots, disk.Resolved(root))
		}
	}
	if c.User == nil && os.Geteuid() == 0 {
		c.hide = append(c.hide, rootsOwn()...)
	}
	return c, nil
}

// Home is that of the agents' user, or empty if it has none.
func (c *Confinement) Home() string {
	if home := filepath.Clean(parseVariables(c.Environ)["HOME"]); filepath.IsAbs(home) && home != "/" {
		return home
	}
	return ""
}

// latestRules reads the file again for each tree, as the approval service does for each request. While it is
// broken, the last good rules count.
func latestRules(env service.Env) func() config.Approval {
	var mu sync.Mutex
	rules := env.Config.Approval
	return func() config.Approval {
		mu.Lock()
		defer mu.Unlock()
		if info, err := os.Stat(env.ConfigFile); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			if cfg, err := config.Load(env.ConfigFile); err == nil {
				rules = cfg.Approval
			}
		}
		return rules
	}
}

// rootsOwn are the system's secrets, such as /etc/shadow, which their modes keep from any agent but root.
func rootsOwn() (paths []string) {
	_ = filepath.WalkDir("/etc", func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Mode()&0o004 == 0 && (info.IsDir() || info.Size() > 0) {
			paths = append(paths, path)
			if info.IsDir() {
				return fs.SkipDir
			}
		}
		return nil
	})
	return paths
}

// makeRoom opens the way to the user's workspaces, and gives it its own variables.
func (c *Confinement) makeRoom(data string) error {
	attachments, presets := filepath.Join(data, AttachmentsDir), filepath.Join(data, PresetsDir)
	err := errors.Join(
		os.MkdirAll(attachments, 0o700), os.MkdirAll(presets, 0o700),
		c.User.Admit(filepath.Dir(data), data, attachments), c.User.Show(presets),
	)
	if err != nil {
		return err
	}
	for _, path := range []string{data, c.Program} {
		err := c.User.Do(func() error { return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) })
		if err != nil {
			return fmt.Errorf("that user cannot reach %s (%w): "+
				"move it, or run chmod o+x on it and the folders above it", path, err)
		}
	}
	home := c.User.Home
	if info, err := os.Stat(home); err != nil || !c.User.Owns(info) {
		home = filepath.Join(data, homeDir)
		if err := errors.Join(os.MkdirAll(home, 0o700), os.Chown(home, int(c.User.Uid), int(c.User.Gid))); err != nil {
			return err
		}
	}
	// The node's folder for temporary files may be closed to others.
	c.Environ = slices.DeleteFunc(c.Environ, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "HOME" || name == "USER" || name == "TMPDIR"
	})
	c.Environ = append(c.Environ, "HOME="+home, "USER="+c.User.Name)
	return nil
}

func (c *Confinement) findSecrets(env service.Env, data string) {
	files := []string{env.ConfigFile}
	for _, variable := range bus.SecretVariables {
		files = append(files, os.Getenv(variable))
	}
	if env.Config.HTTP != nil {
		files = append(files, env.Config.HTTP.TLSKey)
	}
	// Services that are given the same --data have their folders side by side.
	paths := slices.Concat([]string{data, filepath.Join(filepath.Dir(data), "projection")}, linkedAreas(data), env.Secrets)
	for _, file := range files {
		if file != "" {
			paths = append(paths, coverOf(file)...)
		}
	}
	for _, path := range paths {
		if path, err := filepath.Abs(path); err == nil && !slices.Contains(c.secrets, path) {
			c.addSecret(path)
		}
	}
}

func (c *Confinement) addSecret(path string) {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return // A pipe, such as --config <(...), has been read.
	}
	c.secrets = append(c.secrets, path)
	if file, err := os.Open(path); err == nil {
		c.held = append(c.held, file)
	}
}

// coverOf returns what to hide for a secret file. A folder is better than its
// files, as it keeps its cover when they are replaced.
func coverOf(file string) []string {
	paths := []string{file}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		paths = append(paths, target)
	}
	for _, path := range paths {
		dir := filepath.Dir(path)
		// Kubernetes updates a volume by pointing ..data at a new folder.
		if exists(filepath.Join(dir, "..data")) || exists(auth.Folder(dir).Config()) && exists(filepath.Join(dir, "keys")) {
			return []string{dir, file}
		}
		if filepath.Ext(path) == ".creds" {
			paths = append(paths, entriesOf(dir, isCreds)...)
		}
	}
	return paths
}

// linkedAreas are the parts of the data folder that an operator has put on another disk.
func linkedAreas(data string) (links []string) {
	for _, area := range entriesOf(data, func(entry os.DirEntry) bool { return entry.Name() != homeDir }) {
		links = append(links, entriesOf(area, isLink)...)
	}
	return append(links, entriesOf(data, isLink)...)
}

func isCreds(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".creds" }

func isLink(entry os.DirEntry) bool { return entry.Type() == os.ModeSymlink }

func entriesOf(dir string, wanted func(os.DirEntry) bool) (paths []string) {
	entries, _ := os.ReadDir(dir) // What is no folder has none.
	for _, entry := range entries {
		if wanted(entry) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Secrets returns where the secrets were named, and where they are now.
func (c *Confinement) Secrets() []string {
	paths := slices.Clone(c.secrets)
	for _, file := range c.held {
		if now, err := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())); err == nil && !slices.Contains(paths, now) {
			paths = append(paths, now)
		}
	}
	return paths
}

// Close lets go of the secrets.
func (c *Confinement) Close() {
	for _, file := range c.held {
		_ = file.Close()
	}
}
