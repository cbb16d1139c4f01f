package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// AwaitRedaction waits until the texts of the Redact that got the receipt are gone from the store.
func (c *Client) AwaitRedaction(ctx context.Context, thread string, receipt contracts.Receipt) (redacted *contracts.ThreadRedacted, err error) {
	commit, err := c.commitOf(ctx, thread, receipt)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(commit, is[*contracts.RedactionRequested]) {
		return nil, fmt.Errorf("receipt %s is not that of a redaction of thread %s", receipt.ID, thread)
	}
	after := receipt.Seq
	err = c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		events, err := c.between(ctx, thread, after, t.Seq)
		// A thread has one redaction at a time, so the next end is this one's.
		if i := slices.IndexFunc(events, is[*contracts.ThreadRedacted]); i >= 0 {
			redacted = events[i].Data.(*contracts.ThreadRedacted)
		}
		after += uint64(len(events))
		return redacted != nil, err
	})
	return redacted, err
}
