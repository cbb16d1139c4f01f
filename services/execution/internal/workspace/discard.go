package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// nameForm takes apart the name of a folder: the seat's FileName, which starts with
// the thread, the generation, and what marks a draft or the shadow of a named folder.
var nameForm = regexp.MustCompile(`^((.+)-[0-9a-f]{12})(?:\.(\d+))?(\.new|\.dir)?$`)

// Discard removes what d names. It may be repeated.
func (k *Keeper) Discard(seat wire.Seat, d wire.Discard) error {
	if no := seat.Ref.Check(); no != nil {
		return no
	}
	areas := []string{workspaces, shadows}
	if d.Deleted {
		areas = append(areas, checkpoints)
	}
	var errs []error
	for _, area := range areas {
		entries, err := os.ReadDir(k.path(area, seat.Ref, ""))
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, entry := range entries {
			if name := entry.Name(); discarded(name, seat, d) {
				// Whatever holds the lock is bounded by a context of its own.
				unlock, err := k.locks.Lock(context.Background(), k.path(shadows, seat.Ref, strings.TrimSuffix(name, ".new")))
				if err != nil {
					return err
				}
				errs = append(errs, disk.RemoveAll(k.path(area, seat.Ref, name)))
				unlock()
			}
		}
	}
	return errors.Join(errs...)
}

func discarded(name string, seat wire.Seat, d wire.Discard) bool {
	parts := nameForm.FindStringSubmatch(name)
	if parts == nil {
		return false
	}
	own := parts[1] == FileName(seat)
	if d.Deleted {
		return own || seat.Child == "" && parts[2] == seat.Thread
	}
	generation, _ := strconv.ParseUint(parts[3], 10, 64) // The first has no number.
	return own && parts[4] != ".dir" && generation < d.Before
}
