package client

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// admission returns the check that keeps an upload from the room that work under way needs.
// An upload goes straight to NATS, so it does not wait for a dispatch that is away.
func (c *Client) admission(ctx context.Context) func(left int) error {
	answers := true
	return func(left int) error {
		if !answers {
			return nil
		}
		ctx, explain := c.refusals.guard(ctx, bus.RoomSubject)
		room, err := bus.AskRoom(ctx, c.conn)
		explain(&err)
		answers = err == nil
		after := room.Usage
		if after.Used += int64(left); after.Past(bus.WorkMark) {
			return contracts.Refuse(contracts.CodeBusy, "the store, %s, has no room for this upload: %s", room.Usage, room.Remedy())
		}
		return nil
	}
}
