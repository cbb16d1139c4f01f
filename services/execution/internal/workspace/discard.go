package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// ErrKept is in the error for a folder that was not removed, as its work may be nowhere else.
var ErrKept = errors.New("the folder is kept")

// nameForm takes apart the name of a folder: the seat's FileName, which starts with
// the thread, the generation, and what marks a named folder.
var nameForm = regexp.MustCompile(`^((.+)-[0-9a-f]{12})(?:\.(\d+))?(\.dir)?$`)

// Discard removes what d names. It may be repeated. Unless d says otherwise, it first
// looks at each folder once more, as a person may have worked there since it was saved.
func (k *Keeper) Discard(ctx context.Context, seat wire.Seat, d wire.Discard, means Means) error {
	if no := seat.Ref.Check(); no != nil {
		return no
	}
	var names []string
	for _, area := range []string{workspaces, states, shadows, checkpoints} {
		entries, err := os.ReadDir(k.path(area, seat.Ref, ""))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if name := strings.TrimSuffix(entry.Name(), ".new"); discarded(name, seat, d) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	var errs []error
	for _, name := range names {
		f := k.folder(seat.Ref, name, means)
		errs = append(errs, f.use(ctx, func(s *session) error {
			if !d.Force && !d.Deleted {
				if err := s.checkSaved(ctx); err != nil {
					return fmt.Errorf("%w: %s: %w", ErrKept, f.path, err)
				}
			}
			if d.Deleted {
				if err := disk.RemoveAll(k.path(checkpoints, seat.Ref, name)); err != nil {
					return err
				}
			}
			return errors.Join(s.close(), f.remove())
		}))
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

// checkSaved fails unless all that git would keep of the folder can be read from the store.
func (s *session) checkSaved(ctx context.Context) error {
	exists, err := disk.IsFolder(s.folder.path)
	if !exists || s.Phase != complete || s.isBlank() {
		return err
	}
	saved, err := s.survey(ctx, false)
	switch {
	case err != nil:
		return err
	case saved.Header.Commit != "":
		return errors.New("it has changed since its last checkpoint")
	case saved.Omitted != "":
		return errors.New(saved.Omitted)
	}
	return checkpoint.Check(ctx, s.folder.Store.Open, s.Checkpoint)
}
