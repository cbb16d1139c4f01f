package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

const (
	// redrawEvery catches what no commit announces, such as a node's load. Each
	// drawing sends something, so the browser can also tell a dead connection.
	redrawEvery = 3 * time.Second
	// A page rests between two drawings for leastRest, and ten times as long as one took.
	leastRest = 40 * time.Millisecond
	// writeWithin drops a browser that has stopped reading.
	writeWithin = 10 * time.Second
)

func wantsStream(r *http.Request) bool { return r.Header.Get("Accept") == "text/event-stream" }

// stream sends a page's changes until the request ends. After a failure the
// browser comes back by itself.
func (c *console) stream(w http.ResponseWriter, r *http.Request, project string, draw view) {
	ctx, control := r.Context(), http.NewResponseController(w)
	w.Header().Set("Content-Type", "text/event-stream")
	var sent map[string][]part
	for {
		changed, began := c.models.Changed(project), time.Now()
		p, err := c.draw(ctx, project, draw)
		if no, ok := errors.AsType[*contracts.Refusal](err); ok && no.Code == contracts.CodeDeleted {
			_, _ = fmt.Fprint(w, "event: gone\ndata:\n\n") // A browser that misses it gets it when it is back.
		}
		if err != nil {
			return
		}
		rest := max(leastRest, min(10*time.Since(began), redrawEvery))
		// The first drawing is whole: a region that it leaves out is empty.
		update, _ := json.Marshal(map[string]any{"whole": sent == nil, "regions": differences(sent, p.Regions)}) // It is all strings.
		_ = control.SetWriteDeadline(time.Now().Add(writeWithin))
		if _, err := fmt.Fprintf(w, "data: %s\n\n", update); err != nil || control.Flush() != nil {
			return
		}
		_ = control.SetWriteDeadline(time.Time{})
		sent = p.Regions

		select {
		case <-time.After(rest):
		case <-ctx.Done():
		}
		select {
		case <-changed:
		case <-time.After(redrawEvery):
		case <-ctx.Done():
			return
		}
	}
}

// differences lists all the parts of each region that differs, with HTML for those that do.
func differences(before, after map[string][]part) map[string][]part {
	changed := map[string][]part{}
	for name := range before {
		if after[name] == nil {
			changed[name] = []part{}
		}
	}
	for name, parts := range after {
		if slices.Equal(before[name], parts) {
			continue
		}
		had := map[string]string{}
		for _, p := range before[name] {
			had[p.ID] = p.Version
		}
		for _, p := range parts {
			if had[p.ID] == p.Version {
				p.HTML = ""
			}
			changed[name] = append(changed[name], p)
		}
	}
	return changed
}
