//go:build unix

package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// What a folder holds besides the services' own folders.
const (
	hostLock   = "host.lock"
	startLock  = "start.lock"
	guestsLock = "guests.lock"
	recordFile = "deployment.json"
	tokenFile  = "token"
	logFile    = "on-demand.log"
	storeDir   = "nats"
)

// ChooseFolder returns dir, or else BELAY_DATA, or else the user's default.
func ChooseFolder(dir string) (Folder, error) {
	if dir = cmp.Or(dir, os.Getenv("BELAY_DATA")); dir != "" {
		dir, err := filepath.Abs(dir)
		return Folder(dir), err
	}
	state, err := stateDir()
	return Folder(filepath.Join(state, "data")), err
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "belay"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: set BELAY_DATA to a folder for Belay's data", err)
	}
	return filepath.Join(home, ".local", "state", "belay"), nil
}

// Forget drops the configuration that the folder remembers.
func (f Folder) Forget() error {
	if file, err := f.Remembered(); err != nil || file == "" {
		return err
	}
	lock, err := f.open(hostLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if !tryLock(lock, unix.LOCK_EX) {
		return fmt.Errorf("a Belay is running in %s, and keeps its configuration: shut it down first", f)
	}
	if err := os.Remove(f.path(memoryFile)); err != nil {
		return err
	}
	return f.allRunUnder("")
}

func (f Folder) open(name string) (*os.File, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w: choose another with BELAY_DATA", err)
	}
	return os.OpenFile(f.path(name), os.O_RDWR|os.O_CREATE, 0o600)
}

// token returns the folder's token, and makes one the first time.
func (f Folder) token() (string, error) {
	kept, err := os.ReadFile(f.path(tokenFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if token := strings.TrimSpace(string(kept)); token != "" {
		return token, nil
	}
	token := rand.Text()
	return token, os.WriteFile(f.path(tokenFile), []byte(token+"\n"), 0o600)
}

func tryLock(file *os.File, how int) bool { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) == nil }

// lock waits for a lock, which lasts until the file is closed.
func (f Folder) lock(ctx context.Context, name string, how int) (*os.File, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, err
	}
	if err := poll(ctx, func() bool { return tryLock(file, how) }); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// poll stands in for a blocking flock, which no context could end.
func poll(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
