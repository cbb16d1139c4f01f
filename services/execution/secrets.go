package execution

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/service"
)

// secrets are the files and folders with which an agent could act as Belay, change
// its policy, or read other threads.
type secrets struct {
	named []string
	// held are open so that each is found again if it is moved.
	held []*os.File
}

func findSecrets(env service.Env, data string) secrets {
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
			paths = append(paths, withCompany(file)...)
		}
	}
	var s secrets
	for _, path := range paths {
		if path, err := filepath.Abs(path); err == nil && !slices.Contains(s.named, path) {
			s.add(path)
		}
	}
	return s
}

func (s *secrets) add(path string) {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return // A pipe, such as --config <(...), has been read.
	}
	s.named = append(s.named, path)
	if file, err := os.Open(path); err == nil {
		s.held = append(s.held, file)
	}
}

// withCompany returns what to hide for a secret file. A folder is better than its
// files, as it keeps its cover when they are replaced.
func withCompany(file string) []string {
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
			paths = append(paths, entriesOf(dir, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".creds" })...)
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

// paths are where the secrets were named, and where they are now.
func (s secrets) paths() []string {
	paths := slices.Clone(s.named)
	for _, file := range s.held {
		if now, err := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())); err == nil && !slices.Contains(paths, now) {
			paths = append(paths, now)
		}
	}
	return paths
}

func (s secrets) close() {
	for _, file := range s.held {
		_ = file.Close()
	}
}
