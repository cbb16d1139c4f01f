package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

// NewID returns a random id that also serves as a thread's name.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Do stores a command and waits for its receipt. It gives the command an id if it
// has none, and repeats it while no receipt comes, which the id makes safe.
//
// A refused command returns its receipt and the refusal. If ctx ends after the
// command was stored, the error is ErrUndecided.
func (c *Client) Do(ctx context.Context, thread string, cmd contracts.Command) (_ contracts.Receipt, err error) {
	msg, err := c.command(thread, cmd)
	if no, refused := errors.AsType[*contracts.Refusal](err); refused {
		return no.Receipt(cmd.Head().ID), no
	}
	if err != nil {
		return contracts.Receipt{}, err
	}
	ctx, explain := c.refusals.guard(ctx, msg.Subject)
	defer explain(&err)
	replies := make(chan *nats.Msg, 1)
	sub, err := c.conn.ChanSubscribe(c.conn.NewInbox(), replies)
	if err != nil {
		return contracts.Receipt{}, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	msg.Header.Set(contracts.HeaderReplyTo, sub.Subject)
	addTrace(ctx, msg.Header)

	receipt, stored := contracts.Receipt{ID: cmd.Head().ID}, false
	for patience := time.Second; ; patience = min(2*patience, time.Minute) {
		try, cancel := context.WithTimeout(ctx, times.Exchange)
		_, err := c.js.PublishMsg(try, msg)
		cancel()
		stored = stored || err == nil
		if !stored && !errors.Is(err, context.DeadlineExceeded) {
			return receipt, notStored(err)
		}
		select {
		case reply := <-replies:
			if err := contracts.Unmarshal(reply.Data, &receipt); err != nil {
				return receipt, err
			}
			return receipt, receipt.Err()
		case <-time.After(patience):
		case <-ctx.Done():
			if !stored {
				return receipt, notStored(err)
			}
			return receipt, fmt.Errorf("%w (%w)", ErrUndecided, ctx.Err())
		}
	}
}

func (c *Client) command(thread string, cmd contracts.Command) (*nats.Msg, error) {
	if cmd.Head().ID == "" {
		cmd.Head().ID = NewID()
	}
	ref, err := c.ref(thread)
	if err != nil {
		return nil, err
	}
	msg, err := bus.Message(contracts.CommandSubject(ref, cmd.Verb()), cmd)
	if err != nil {
		return nil, err
	}
	// A body past the server's limit would never reach dispatch to be refused.
	if _, no := contracts.ParseCommand(cmd.Verb(), msg.Data); no != nil {
		return nil, no
	}
	return msg, nil
}

func notStored(err error) error {
	switch {
	case bus.IsSubjectFull(err):
		return bus.BacklogFull()
	case bus.IsStoreFull(err):
		return bus.StoreFull()
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		return fmt.Errorf("%w: the server has no stream %s yet: start a Belay service against it",
			ErrUnavailable, contracts.StreamInbox)
	}
	return fmt.Errorf("the command may not have been stored; send it again with the same id: %w", err)
}

type traceKey struct{}

// WithTraceparent returns a context whose commands belong to a W3C trace. A value
// that is not valid is ignored.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	if valid := contracts.Traceparent(traceparent); valid != "" {
		return context.WithValue(ctx, traceKey{}, valid)
	}
	return ctx
}

func addTrace(ctx context.Context, header nats.Header) {
	if traceparent, ok := ctx.Value(traceKey{}).(string); ok {
		header.Set(contracts.HeaderTraceparent, traceparent)
	}
}
