package local

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// A deployment has one configuration for all its threads, though one that is started on
// demand was given it for a single thread. So the folder keeps which each last ran under.
const (
	// threadsDir has a file for each thread, which holds the path of its configuration.
	threadsDir = "config.threads"
	// othersFile holds that of the threads which have none there.
	othersFile = "config.others"
)

func (f Folder) threadFile(project, thread string) string {
	return filepath.Join(f.path(threadsDir), fmt.Sprintf("%.16x", sha256.Sum256([]byte(project+"/"+thread))))
}

// RanUnder returns the configuration file that a thread last ran under. It is empty for the defaults.
func (f Folder) RanUnder(project, thread string) (string, error) {
	for _, record := range []string{f.threadFile(project, thread), f.path(othersFile)} {
		if file, err := os.ReadFile(record); !errors.Is(err, fs.ErrNotExist) {
			return string(file), err
		}
	}
	return "", nil
}

// RunsUnder records a thread's configuration file.
func (f Folder) RunsUnder(project, thread, file string) error {
	if err := os.MkdirAll(f.path(threadsDir), 0o700); err != nil {
		return err
	}
	return f.replace(f.threadFile(project, thread), []byte(file))
}

// allRunUnder is RunsUnder for every thread, and is for the holder of the host's lock.
func (f Folder) allRunUnder(file string) error {
	if err := f.replace(f.path(othersFile), []byte(file)); err != nil {
		return err
	}
	return os.RemoveAll(f.path(threadsDir))
}
