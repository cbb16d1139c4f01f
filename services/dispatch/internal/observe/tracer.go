package observe

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// flushWithin bounds what a collector that is away adds to a shutdown.
const flushWithin = 2 * time.Second

// tracer sends spans in batches. It drops them rather than hold up a decision.
type tracer struct {
	provider *sdk.TracerProvider
	spans    trace.Tracer
	log      *slog.Logger
}

// newTracer takes its settings from the environment.
//
// Dispatch alone sends spans, as OTLP over HTTP, if `OTEL_EXPORTER_OTLP_ENDPOINT` is set. It takes the standard
// `OTEL_` variables for headers, TLS, batching and the service's name (`belay`).
//
//   - A command with a valid, sampled `traceparent` gets the span `command VERB`. Under it is its `run`, with
//     `start`, `tool KIND` for each call, `wait KIND` for each request, and a `run` for each task and wake-up.
//   - The value is stored as the message's `traceparent`, without `tracestate`. A run that continues after a pause
//     stands beside the one that paused. A steer leaves its run in that run's trace, and a schedule's runs are in
//     none.
//   - The attributes are `belay.project`, `.thread`, `.child`, `.command`, `.run`, `.call`, `.request`, `.agent`,
//     `.outcome`, `.cause` and `.code`. No span has a prompt, a title, a command line, a path or output.
//   - A span is sent when it ends. Those that wait for their batch are lost if dispatch is killed.
func newTracer(ctx context.Context, log *slog.Logger) (*tracer, error) {
	// The library has only global ways to complain.
	otel.SetLogger(logr.FromSlogHandler(log.Handler()))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("spans were not sent", "error", err) }))

	self, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "belay")),
		resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("%w: give OTEL_RESOURCE_ATTRIBUTES as key=value,key=value", err)
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: check the OTEL_EXPORTER_OTLP_ variables", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(self), sdk.WithIDGenerator(chosenID{}))
	return &tracer{provider: provider, spans: provider.Tracer("github.com/belay-run/belay"), log: log}, nil
}

func (t *tracer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushWithin)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		t.log.Warn("spans were not sent", "error", err)
	}
}

// chosenID gives a span the id that its context has under this key.
type chosenID struct{}

func (chosenID) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	id, _ := ctx.Value(chosenID{}).(trace.SpanID)
	return id
}

// NewIDs is for a span without a parent, and Belay has none.
func (chosenID) NewIDs(context.Context) (trace.TraceID, trace.SpanID) {
	return trace.TraceID{}, trace.SpanID{}
}
