package console

import (
	"context"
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
	// redrawsAtOnce bounds the memory of the drawings that one commit sets off.
	redrawsAtOnce = 16
)

func wantsStream(r *http.Request) bool { return r.Header.Get("Accept") == "text/event-stream" }

// stream sends a page's changes until the request ends. After a failure the
// browser comes back by itself.
func (c *console) stream(w http.ResponseWriter, r *http.Request, project string, draw view) {
	ctx, control := r.Context(), http.NewResponseController(w)
	w.Header().Set("Content-Type", "text/event-stream")
	var sent map[string][]part
	for {
		select {
		case c.redrawing <- struct{}{}:
		case <-ctx.Done():
			return
		}
		changed, began := c.models.Changed(project), time.Now()
		update, drawn, err := c.redraw(ctx, project, draw, sent)
		if no, ok := errors.AsType[*contracts.Refusal](err); ok && no.Code == contracts.CodeDeleted {
			_, _ = fmt.Fprint(w, "event: gone\ndata:\n\n") // A browser that misses it gets it when it is back.
		}
		if err != nil {
			return
		}
		rest := max(leastRest, min(10*time.Since(began), redrawEvery))
		if _, err := w.Write(update); err != nil || control.Flush() != nil {
			return
		}
		sent = drawn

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

// redraw returns the message for a browser that has the parts that were sent, and the
// parts that it then has. Those lack their HTML, which is never needed again. It ends
// the turn that its caller has taken.
func (c *console) redraw(ctx context.Context, project string, draw view, sent map[string][]part) (update []byte, drawn map[string][]part, err error) {
	defer func() { <-c.redrawing }()
	p, err := c.draw(ctx, project, draw)
	if err != nil {
		return nil, nil, err
	}
	// The first drawing is whole: a region that it leaves out is empty.
	text, _ := contracts.JSON.Marshal(map[string]any{"whole": sent == nil, "regions": differences(sent, p.Regions)}) // It is all strings.
	for _, parts := range p.Regions {
		for i := range parts {
			parts[i].HTML = ""
		}
	}
	return fmt.Appendf(nil, "data: %s\n\n", text), p.Regions, nil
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
		if slices.EqualFunc(before[name], parts, func(a, b part) bool { return a.ID == b.ID && a.Version == b.Version }) {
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
