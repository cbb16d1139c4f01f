package projection

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// claimDatabase returns the path of the first database in dir that no other
// replica uses. The claim lasts until release is called or the process ends.
func claimDatabase(dir string) (path string, release func(), err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	for n := 1; ; n++ {
		base := filepath.Join(dir, fmt.Sprintf("lists-%d", n))
		// The lock has a file of its own, because a rebuild deletes the database's.
		lock, err := os.OpenFile(base+".lock", os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			return "", nil, err
		}
		if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			return base + ".db", func() { _ = lock.Close() }, nil
		}
		_ = lock.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return "", nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
	}
}

// removeDatabase takes the main file first: SQLite ignores a log without one,
// but would trust a main file that has lost its log.
func removeDatabase(path string) error {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
