package agents

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// definesHook matches a list of hooks in the form that agents share, in JSON or in TOML.
// The files may have comments, and only a notice depends on this.
var definesHook = regexp.MustCompile(`\bhooks"?\s*[:=]\s*\[\s*\{|\[\[\s*hooks\.`)

// hooksOffIn has the thread told which of the files have hooks, as those will not run.
// Whoever relies on one as a guard would not notice otherwise.
func (l *Launch) hooksOffIn(workspace string, files ...string) {
	var found []string
	for _, file := range files {
		if text, _ := readSettings(workspace, file); definesHook.Match(text) && !slices.Contains(found, file) {
			found = append(found, file)
		}
	}
	if len(found) > 0 {
		l.Notices = append(l.Notices, fmt.Sprintf("The hooks in %s do not run, as a hook could approve a call in Belay's place. "+
			"Repeat what they deny as deny rules in the agent's own settings, or as Belay's approval rules.", strings.Join(found, " and ")))
	}
}

// readSettings reads a file as an agent that starts in workspace would name it. The agent
// may have put anything there, such as a pipe that no one writes to.
func readSettings(workspace, path string) ([]byte, error) {
	const most = 4 << 20
	if !filepath.IsAbs(path) {
		path = filepath.Join(workspace, path)
	}
	// To open a device can have effects of its own.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > most {
		return nil, fmt.Errorf("%s is no ordinary file of at most %d MiB", path, most>>20)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// A pipe may have taken its place meanwhile, and would be waited for.
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, min(info.Size(), most)))
}
