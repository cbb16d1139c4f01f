//go:build unix

package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/config"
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
	if dir := cmp.Or(dir, os.Getenv("BELAY_DATA")); dir != "" {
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

// publish writes the record, which counts until it is withdrawn.
func (f Folder) publish(d Deployment) (withdraw func(), err error) {
	// A reader must never see the record unlocked or half written.
	file, err := os.CreateTemp(string(f), recordFile)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	err = errors.Join(err, json.NewEncoder(file).Encode(d), os.Rename(file.Name(), f.path(recordFile)))
	withdraw = func() {
		_ = os.Remove(f.path(recordFile))
		_ = file.Close()
	}
	if err != nil {
		withdraw()
	}
	return withdraw, err
}

// running returns the deployment that runs in the folder, if one does.
func (f Folder) running() (d Deployment, ok bool) {
	file, err := os.Open(f.path(recordFile))
	if err != nil {
		return d, false
	}
	defer file.Close()
	ok = !tryLock(file, unix.LOCK_SH) && json.NewDecoder(file).Decode(&d) == nil
	return d, ok
}

// InForce reads the configuration that is named, or else that of the local deployment,
// whether that runs or is yet to be started.
func InForce(named string) (Configuration, error) {
	folder, err := ChooseFolder("")
	if err != nil { // Without a home there is no folder to remember anything.
		return Folder("").Configuration(named)
	}
	d, found := folder.find()
	if named != "" || !found {
		return folder.Configuration(named)
	}
	c := Configuration{File: d.Config, Source: FromRunning}
	if c.Config, err = config.Load(c.File); err != nil {
		return c, ConfigError{err}
	}
	return c, nil
}

// Advertise leaves a pointer to the folder, for commands that are not told of it.
func (f Folder) Advertise() (withdraw func(), err error) {
	dir, err := pointerDir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(f))
	pointer := filepath.Join(dir, hex.EncodeToString(sum[:8]))
	withdraw = func() { _ = os.Remove(pointer) }
	withdraw() // One may be left from a crash.
	return withdraw, os.Symlink(string(f), pointer)
}

func pointerDir() (string, error) {
	state, err := stateDir()
	return filepath.Join(state, "deployments"), err
}

// find returns the deployment in f. Failing that, and unless BELAY_DATA insists
// on f, it returns the latest of those that are advertised.
func (f Folder) find() (latest Deployment, ok bool) {
	if d, ok := f.running(); ok || os.Getenv("BELAY_DATA") != "" {
		return d, ok
	}
	dir, err := pointerDir()
	if err != nil {
		return latest, false
	}
	pointers, _ := os.ReadDir(dir) // It does not exist before the first `belay up`.
	for _, pointer := range pointers {
		if d, alive := Folder(filepath.Join(dir, pointer.Name())).running(); alive && d.Since.After(latest.Since) {
			latest, ok = d, true
		}
	}
	return latest, ok
}
