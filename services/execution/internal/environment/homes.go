package environment

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
	// Owner and Generation are those of the workspace that it goes with.
	Owner      string `json:"owner,omitempty"`
	Generation uint64 `json:"generation,omitempty"`
	// Epoch is that of its first environment, and Latest that of its last.
	Epoch  uint64 `json:"epoch"`
	Latest uint64 `json:"latest"`
	// Sessions are the folders in it that its agents keep those in.
	Sessions []string `json:"sessions,omitempty"`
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
// Sessions is the folder in it that its agent keeps those in, if any.
func (t traces) moveIn(ctx context.Context, child string, epoch uint64, order wire.Launch, sessions string) error {
	folder := t.home(child)
	return withHome(ctx, folder, func(had tenancy) error {
		if had.Epoch <= order.Redacted || had.Generation != order.Place.Generation {
			var err error
			if had.Epoch > 0 || order.Redacted > 0 { // If only the note was lost, it may have the one copy of a session.
				err = folder.Remove()
			}
			if err := errors.Join(err, folder.Make()); err != nil {
				return err
			}
			had = tenancy{
				Ref: t.ref, Owner: order.Place.Owner, Generation: order.Place.Generation, Epoch: epoch, Earlier: order.Session,
			}
		}
		had.Latest = epoch
		if sessions != "" && !slices.Contains(had.Sessions, sessions) {
			had.Sessions = append(had.Sessions, sessions)
		}
		return writeNote(folder, tenancyFile, had)
	})
}

func withHome(ctx context.Context, folder home.Folder, work func(tenancy) error) error {
	unlock, err := homeLocks.Lock(ctx, folder.Path)
	if err != nil {
		return err
	}
	defer unlock()
	return work(readNote[tenancy](folder, tenancyFile))
}

// forgetHomes removes those that had an environment up to an epoch. The conversation can be anywhere in them.
func (t traces) forgetHomes(ctx context.Context, children int, through uint64) error {
	return eachThread(children, func(child string) error {
		return withHome(ctx, t.home(child), func(had tenancy) error {
			if had.Epoch > through {
				return nil
			}
			return t.home(child).Remove()
		})
	})
}

// leaveHomes removes those that go with a workspace, before a generation.
func (t traces) leaveHomes(ctx context.Context, owner string, before uint64) error {
	return t.eachHome(ctx, owner, func(folder home.Folder, had tenancy) error {
		if had.Generation >= before {
			return nil
		}
		return folder.Remove()
	})
}

// emptyHomes leaves only the sessions in those that go with a workspace, and were last used up to an epoch.
func (t traces) emptyHomes(ctx context.Context, owner string, through uint64) error {
	return t.eachHome(ctx, owner, func(folder home.Folder, had tenancy) error {
		if had.Latest > through {
			return nil
		}
		return folder.Empty(had.Sessions)
	})
}

// eachHome visits those of the threads that have worked in a workspace.
func (t traces) eachHome(ctx context.Context, owner string, visit func(home.Folder, tenancy) error) error {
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
		err = errors.Join(err, withHome(ctx, folder, func(had tenancy) error {
			if had.Ref == t.ref && had.Owner == owner || folder.Path == t.home(owner).Path {
				return visit(folder, had)
			}
			return nil
		}))
	}
	return err
}
