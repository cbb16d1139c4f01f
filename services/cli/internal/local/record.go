//go:build unix

package local

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/config"
)

// publish writes the record, which counts until it is withdrawn.
func (f Folder) publish(d Deployment) (withdraw func(), err error) {
	// A reader must never see the record unlocked or half written.
	file, err := os.CreateTemp(string(f), recordFile)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(d), os.Rename(file.Name(), f.path(recordFile)))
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
