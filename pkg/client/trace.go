package client

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
)

type traceKey struct{}

// WithTraceparent returns a context whose commands belong to a W3C trace. A value
// that is not valid is ignored.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	if traceparent = contracts.Traceparent(traceparent); traceparent == "" {
		return ctx
	}
	return context.WithValue(ctx, traceKey{}, traceparent)
}

func addTrace(ctx context.Context, header nats.Header) {
	if traceparent, ok := ctx.Value(traceKey{}).(string); ok {
		header.Set(contracts.HeaderTraceparent, traceparent)
	}
}
