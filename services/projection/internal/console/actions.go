package console

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

const (
	// mostWhole is how many bytes of actions one page fetches.
	mostWhole = 2 << 20
	// fetchWithin bounds what the store adds to one drawing.
	fetchWithin = 2 * time.Second
)

// wholeActions has, for one page, the actions that were too large for the journal. A
// person should not have to decide on the beginning of a plan, or without the diff.
type wholeActions struct {
	open func(ctx context.Context, project, object string) (io.ReadCloser, error)
	// used are those of this drawing, and kept those of the last.
	used, kept map[[2]string]contracts.Action
	size       int
	deadline   time.Time
}

func (c *console) wholeActions() *wholeActions {
	return &wholeActions{open: func(ctx context.Context, project, object string) (io.ReadCloser, error) {
		store, err := client.New(c.bus.Conn, project)
		if err != nil {
			return nil, err
		}
		return store.Open(ctx, object)
	}}
}

// complete returns the whole of an action. Failing that, the part stays marked as cut.
func (w *wholeActions) complete(ctx context.Context, project string, part contracts.Action) contracts.Action {
	if part.Whole == nil || part.Whole.Size > mostWhole-w.size {
		return part
	}
	if w.used == nil {
		w.used, w.deadline = map[[2]string]contracts.Action{}, time.Now().Add(fetchWithin)
	}
	key := [2]string{project, part.Whole.Object}
	whole, known := w.kept[key]
	if !known {
		ctx, cancel := context.WithDeadline(ctx, w.deadline)
		defer cancel()
		stored, err := w.open(ctx, project, part.Whole.Object)
		if err != nil {
			return part
		}
		defer stored.Close()
		if json.NewDecoder(io.LimitReader(stored, int64(part.Whole.Size))).Decode(&whole) != nil {
			return part
		}
	}
	w.used[key], w.size = whole, w.size+part.Whole.Size
	return whole
}

// forgetUnused ends a drawing.
func (w *wholeActions) forgetUnused() { w.kept, w.used, w.size = w.used, nil, 0 }
