package environment

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// tenancy says since when a thread has had its HOME, so that an order to remove an earlier one can
// come late. The zero value is that of a HOME in which no agent has been.
type tenancy struct {
	Ref contracts.Ref `json:"ref"`
	// Owner and Generation are those of the workspace that it goes with, and Epoch is that of its first environment.
	Owner      string `json:"owner,omitempty"`
	Generation uint64 `json:"generation,omitempty"`
	Epoch      uint64 `json:"epoch"`
	// Earlier is the session that the thread had by then, and Brought the last that came in from elsewhere.
	Earlier string `json:"earlier,omitempty"`
	Brought string `json:"brought,omitempty"`
}

// The node's files in a home.Folder.
const (
	tenancyFile = "tenancy.json"
	markFile    = "session.json"
)

// homeLocks keep the removals of a family's HOMEs apart from the starts of its threads.
var homeLocks disk.Locks

// readNote takes a damaged file for none.
func readNote[T any](folder home.Folder, name string) (note T) {
	if content, err := os.ReadFile(filepath.Join(folder.Path, name)); err != nil || json.Unmarshal(content, &note) != nil {
		return *new(T)
	}
	return note
}

func writeNote(folder home.Folder, name string, note any) error {
	content, _ := json.Marshal(note) // It is all plain data.
	path := filepath.Join(folder.Path, name)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (t traces) home(child string) home.Folder {
	name := workspace.FileName(wire.Seat{Ref: t.ref, Child: child})
	return home.Folder{Path: filepath.Join(t.data, home.Area, name), User: t.user}
}

// moveIn gives an environment its thread's HOME, or a new one if that was due to be removed.
func (t traces) moveIn(ctx context.Context, child string, epoch uint64, order wire.Launch) error {
	folder := t.home(child)
	unlock, err := homeLocks.Lock(ctx, folder.Path)
	if err != nil {
		return err
	}
	defer unlock()
	had := readNote[tenancy](folder, tenancyFile)
	if had.Epoch > order.Redacted && had.Generation == order.Place.Generation {
		return nil
	}
	if had.Epoch > 0 || order.Redacted > 0 {
		err = folder.Remove()
	}
	if err := errors.Join(err, folder.Make()); err != nil {
		return err
	}
	return writeNote(folder, tenancyFile, tenancy{
		Ref: t.ref, Owner: order.Place.Owner, Generation: order.Place.Generation, Epoch: epoch, Earlier: order.Session,
	})
}

func removeHome(ctx context.Context, folder home.Folder, due func(tenancy) bool) error {
	unlock, err := homeLocks.Lock(ctx, folder.Path)
	if err != nil {
		return err
	}
	defer unlock()
	if !due(readNote[tenancy](folder, tenancyFile)) {
		return nil
	}
	return folder.Remove()
}

// forgetHomes removes those that had an environment up to an epoch. The conversation can be anywhere in them.
func (t traces) forgetHomes(ctx context.Context, children int, through uint64) error {
	return eachThread(children, func(child string) error {
		return removeHome(ctx, t.home(child), func(had tenancy) bool { return had.Epoch <= through })
	})
}

// leaveHomes removes those of the threads that have worked in a workspace, before a generation.
func (t traces) leaveHomes(ctx context.Context, owner string, before uint64) error {
	area := filepath.Join(t.data, home.Area)
	entries, err := os.ReadDir(area)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), t.ref.Thread+"-") {
			continue
		}
		folder := home.Folder{Path: filepath.Join(area, entry.Name()), User: t.user}
		err = errors.Join(err, removeHome(ctx, folder, func(had tenancy) bool {
			if had.Epoch == 0 {
				return folder.Path == t.home(owner).Path
			}
			return had.Ref == t.ref && had.Owner == owner && had.Generation < before
		}))
	}
	return err
}
