package httpapi

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
)

const (
	headerLastEvent = "Last-Event-ID"
	// keepAlive is well under the minute after which proxies close a quiet connection.
	keepAlive = 15 * time.Second
	// writeAbout is the size of one write, so that writeWithin asks for a speed that a slow link has.
	writeAbout = 32 << 10
)

func events(ctx context.Context, c *call, query contracts.EventsQuery) error {
	streams := strings.Contains(strings.ToLower(strings.Join(c.r.Header.Values("Accept"), ",")), mediaStream)
	if streams {
		if query.Limit != 0 {
			return contracts.Refuse(contracts.CodeInvalid, "a stream has no limit: leave it out, or accept %s", mediaJSON)
		}
		// The header wins, as a browser that reconnects keeps the first URL.
		if no := set(reflect.ValueOf(&query.After).Elem(), headerLastEvent, c.r.Header.Get(headerLastEvent)); no != nil {
			return no
		}
		query.Limit = 1 // The page only shows that the thread exists, while a status can still say so.
	}
	if err := c.models.CatchUp(ctx); err != nil {
		return err
	}
	page, err := c.models.Events(ctx, c.ref, query)
	switch {
	case err != nil:
		return err
	case !streams:
		return c.reply(http.StatusOK, mediaJSON, page)
	}
	c.stream(ctx, query.After)
	return nil
}

// stream sends events until ctx ends, the client stops reading, or the model fails.
// In each case the client can come back with the last id that it got.
func (c *call) stream(ctx context.Context, after uint64) {
	c.w.Header().Set("Content-Type", mediaStream)
	c.w.Header().Set("X-Accel-Buffering", "no")
	if _, err := io.WriteString(c, "retry: 1000\n\n"); err != nil {
		return
	}
	var follower sync.WaitGroup
	defer follower.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parts := make(chan []byte)
	follower.Go(func() {
		defer close(parts)
		if err := c.follow(ctx, after, parts); err != nil && ctx.Err() == nil {
			text, _ := contracts.JSON.Marshal(c.problemOf(err)) // A problem always encodes.
			_ = offer(ctx, parts, fmt.Appendf(nil, "event: problem\ndata: %s\n\n", text))
		}
	})
	for {
		part, open := []byte(": keep-alive\n\n"), true
		select {
		case part, open = <-parts:
		case <-time.After(keepAlive):
		}
		if !open {
			return
		}
		if _, err := c.Write(part); err != nil {
			return
		}
	}
}

func (c *call) follow(ctx context.Context, after uint64, parts chan<- []byte) error {
	for batch, err := range c.models.Follow(ctx, c.ref, after) {
		if err != nil {
			return err
		}
		var part []byte
		for i, event := range batch {
			text, err := contracts.JSON.Marshal(event) // JSON has no raw line breaks, so it is one field.
			if err != nil {
				return err
			}
			if part = fmt.Appendf(part, "id: %d\ndata: %s\n\n", event.Seq, text); len(part) < writeAbout && i < len(batch)-1 {
				continue
			}
			if err := offer(ctx, parts, part); err != nil {
				return err
			}
			part = nil
		}
	}
	return nil
}

func offer(ctx context.Context, parts chan<- []byte, part []byte) error {
	select {
	case parts <- part:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
