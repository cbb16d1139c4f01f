package bus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Submit gives dispatch an input that does no harm if it comes twice, and returns the
// answer. If no replica of dispatch is connected, or none answers within times.Exchange, it stores
// the input in the inbox instead, and the answer is nil.
func (b *Bus) Submit(ctx context.Context, from wire.Source, ref contracts.Ref, last string, input any) (*nats.Msg, error) {
	msg, err := Message(wire.DirectSubject(from, ref, last), input)
	if err != nil {
		return nil, err
	}
	answer, err := b.Insist(ctx, msg)
	// To the server, anyone who only listens is a responder too.
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && b.Conn.IsConnected() {
		return nil, b.Store(ctx, wire.InboxSubject(from, ref, last), input)
	}
	return answer, err
}

// Insist repeats a request until it is answered, for times.Exchange at most. An answer to any
// of the copies counts, so a responder that is slow gets through too.
func (b *Bus) Insist(ctx context.Context, request *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	// Nearly every request is answered before its first repeat, and needs no goroutine.
	var toCopy atomic.Pointer[nats.Msg]
	ask := func() {
		if answer, err := b.Conn.RequestMsgWithContext(ctx, request); err == nil {
			toCopy.Store(answer)
			cancel()
		}
	}
	repeat := time.AfterFunc(times.Repeat, func() {
		for ctx.Err() == nil {
			if b.Conn.IsConnected() { // Otherwise the copies would only fill the library's buffer.
				go ask()
			}
			_ = retry.Pause(ctx, times.Repeat) // The loop ends with ctx.
		}
	})
	defer repeat.Stop()
	answer, err := b.Conn.RequestMsgWithContext(ctx, request)
	if other := toCopy.Load(); other != nil {
		return other, nil
	}
	return answer, err
}
