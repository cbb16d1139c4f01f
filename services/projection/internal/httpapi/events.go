package httpapi

import (
	"context"
	"fmt"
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
)

func (c *call) wantsStream() bool {
	return strings.Contains(strings.ToLower(strings.Join(c.r.Header.Values("Accept"), ",")), mediaStream)
}

func events(ctx context.Context, c *call, query contracts.EventsQuery) error {
	streams := c.wantsStream()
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
	ctx, cancel := context.WithCancel(ctx)
	var writing sync.Mutex
	send := func(part []byte) {
		writing.Lock()
		defer writing.Unlock()
		if _, err := c.Write(part); err != nil {
			cancel()
		}
	}
	send([]byte("retry: 1000\n\n"))

	quiet := time.NewTicker(keepAlive)
	defer quiet.Stop()
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer cancel()
	keeper.Go(func() {
		for {
			select {
			case <-quiet.C:
				send([]byte(": keep-alive\n\n"))
			case <-ctx.Done():
				return
			}
		}
	})
	// Nothing is read ahead, so a client that stalls holds only the batch that is being sent.
	for batch, err := range c.models.Follow(ctx, c.ref, after) {
		var part []byte
		if err == nil {
			part, err = asStream(batch)
		}
		if err != nil {
			text, _ := contracts.JSON.Marshal(c.problemOf(err)) // A problem always encodes.
			send(fmt.Appendf(nil, "event: problem\ndata: %s\n\n", text))
			return
		}
		send(part)
		quiet.Reset(keepAlive)
	}
}

func asStream(events []contracts.Event) (part []byte, err error) {
	for _, event := range events {
		text, err := contracts.JSON.Marshal(event) // JSON has no raw line breaks, so it is one field.
		if err != nil {
			return nil, err
		}
		part = fmt.Appendf(part, "id: %d\ndata: %s\n\n", event.Seq, text)
	}
	return part, nil
}
