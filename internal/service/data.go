package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/internal/config"
)

// MakeWay creates the missing folders above a data folder so that the user of
// execution.run_as can pass through them. Whichever service came first would
// otherwise close them to all but itself. Folders that exist keep their modes.
func MakeWay(data string, cfg config.Config) error {
	if cfg.Execution.RunAs == "" {
		return nil
	}
	if err := makePassable(filepath.Dir(filepath.Clean(data))); err != nil {
		return fmt.Errorf("make the folders above %s: %w: choose another data folder", data, err)
	}
	return nil
}

func makePassable(dir string) error {
	const passable = 0o711
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makePassable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, passable); err != nil {
		return err
	}
	return os.Chmod(dir, passable) // The umask may have taken bits away.
}
