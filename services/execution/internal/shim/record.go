package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/belay-run/belay/internal/retry"
)

// proveInterval paces Prove, which waits for a process that is not its child.
const proveInterval = 5 * time.Millisecond

// facts is what a record says. The file is a series of JSON objects, each of
// which adds to those before it. A later version of Belay may be its reader.
type facts struct {
	// The node notes these before any process starts.
	Isolation Isolation `json:"isolation,omitempty"`
	Boot      string    `json:"boot,omitempty"`
	// The node notes this before it tells the shim what to run.
	Shim *identity `json:"shim,omitempty"`
	// The shim notes this when it has its proof.
	Dead bool `json:"dead,omitempty"`
}

// An identity tells a process from later ones with the same pid.
type identity struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start,omitempty"` // ticks since boot; namespaces only
}

// createRecord returns the new record, locked. The lock belongs to the open
// file, so it passes to the shim with no moment in which it is free.
func createRecord(path string, isolation Isolation) (*os.File, error) {
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Only this part must outlast a power cut: the boot id then proves the rest.
	err = errors.Join(
		syscall.Flock(int(file.Fd()), syscall.LOCK_EX),
		note(file, facts{Isolation: isolation, Boot: boot}),
		file.Sync(),
		syncDir(filepath.Dir(path)),
	)
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return file, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func note(record io.Writer, f facts) error { return json.NewEncoder(record).Encode(f) }

// readFacts returns what it could read, also with an error.
func readFacts(record io.Reader) (facts, error) {
	var f facts
	for decoder := json.NewDecoder(record); ; {
		if err := decoder.Decode(&f); errors.Is(err, io.EOF) {
			return f, nil
		} else if err != nil {
			return f, err
		}
	}
}

// Prove waits for the shim of a record to finish, and returns nil only if its
// tree is proven dead, else [ErrUnproven] or the error of ctx. It is for a
// restarted node, and signals nothing. The isolation is empty if the node
// crashed before it had noted one. A missing record is [io/fs.ErrNotExist].
func Prove(ctx context.Context, record string) (Isolation, error) {
	file, err := os.Open(record)
	if err != nil {
		return "", fmt.Errorf("open the shim's record: %w", err)
	}
	defer file.Close()
	err = poll(ctx, func() (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return "", err
	}
	boot, err := bootID()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnproven, err)
	}

	f, damage := readFacts(file)
	switch {
	case f.Dead, f.Boot != "" && f.Boot != boot:
		return f.Isolation, nil
	case f.Shim != nil && f.Isolation == Namespace:
		// The lock was freed when the shim's files closed, which is before the
		// kernel kills the rest of the namespace.
		return f.Isolation, poll(ctx, f.Shim.gone)
	case damage != nil:
		return f.Isolation, fmt.Errorf("%w: the record %s is damaged: %w", ErrUnproven, record, damage)
	case f.Shim == nil:
		return f.Isolation, nil
	default:
		return f.Isolation, fmt.Errorf("%w: their %s shim (pid %d) ended before them", ErrUnproven, f.Isolation, f.Shim.PID)
	}
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); err != nil {
			return fmt.Errorf("%w: %w", ErrUnproven, err)
		} else if ok {
			return nil
		}
		if err := retry.Pause(ctx, proveInterval); err != nil {
			return err
		}
	}
}
