// Package relay gets for the HTTP API and the console what the read models lack:
// which nodes a thread waits for, and the content of its changes.
package relay

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

// dispatchWithin is how long dispatch has to say what a thread waits for.
const dispatchWithin = 2 * time.Second

// WaitsFor asks dispatch why a thread, or one under it, does not start. Without an
// answer, it is just starting.
func WaitsFor(ctx context.Context, conn *nats.Conn, t contracts.Thread) *contracts.Absence {
	starting := func(c contracts.Child) bool { return c.Status == contracts.StatusStarting }
	if t.Status != contracts.StatusStarting && !slices.ContainsFunc(t.Children, starting) {
		return nil
	}
	dispatch, err := client.New(conn, t.Project)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dispatchWithin)
	defer cancel()
	current, _ := dispatch.GetChild(ctx, t.Thread, t.Child)
	return current.WaitsFor
}
