package observe

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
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

// toolKinds are ACP's. Whatever else an agent says of a call may be a secret.
var toolKinds = []string{"read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode"}

// finished is a span to send.
type finished struct {
	name        string
	ref         contracts.Ref
	traceparent string
	// parent is zero for the sender's own span.
	id, parent trace.SpanID
	from, to   time.Time
	outcome    string
	failed     bool
	// about has the attributes, without their prefix. Empty ones are left out.
	about map[string]string
}

// spanID is the same wherever and whenever it is worked out.
func spanID(ref contracts.Ref, names ...string) trace.SpanID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", ref, names))
	return trace.SpanID(sum[:len(trace.SpanID{})])
}

func commandID(ref contracts.Ref, id string) trace.SpanID { return spanID(ref, "command", id) }

func runID(ref contracts.Ref, run string) trace.SpanID { return spanID(ref, "run", run) }

func (t *tracer) command(ref contracts.Ref, c thread.Command, stored time.Time, receipt contracts.Receipt) {
	if c.Traceparent == "" {
		return
	}
	id, refused := commandID(ref, c.ID), receipt.Status == contracts.Refused
	if refused { // It may yet be sent again, and accepted.
		id = spanID(ref, "refusal", c.ID, stored.String())
	}
	t.send(finished{
		name: "command " + string(c.Verb), ref: ref, traceparent: c.Traceparent, id: id, from: stored, to: time.Now(),
		outcome: string(receipt.Status), failed: refused,
		about: map[string]string{"command": c.ID, "code": string(receipt.Code)},
	})
}

func (t *tracer) span(ref contracts.Ref, s thread.Span) {
	if s.Cause.Traceparent == "" {
		return
	}
	cause := runID(ref, s.Cause.Run)
	if s.Cause.Command != "" {
		cause = commandID(ref, s.Cause.Command)
	}
	run, call := runID(ref, s.Run), spanID(ref, "call", s.End.Child, s.Run, s.Call)
	f := finished{
		ref: ref, traceparent: s.Cause.Traceparent, parent: run, from: s.Since, to: s.End.Time,
		about: map[string]string{
			"child": s.End.Child, "run": s.Run, "agent": s.Agent, "call": contracts.Abridge(s.Call, 128),
		},
	}
	if s.Run == "" { // A native child works in its parent's run.
		f.parent = cause
	}
	switch data := s.End.Data.(type) {
	case *contracts.RunEnded:
		f.name, f.id, f.parent = "run", run, cause
		f.outcome = string(data.Outcome)
		f.failed = data.Outcome == contracts.RunFailed || data.Outcome == contracts.RunAbandoned
		f.about["cause"] = oneOf(causes, data.Cause, "")
	case *contracts.ToolEnded:
		f.name, f.id = "tool "+oneOf(toolKinds, s.Kind, "other"), call
		f.outcome, f.failed = oneOf(toolOutcomes, data.Outcome, contracts.ToolUnknown), data.Outcome == contracts.ToolFailed
	case *contracts.RequestSettled:
		f.name, f.id, f.outcome = "wait "+s.Kind, spanID(ref, "request", data.Request), string(data.Outcome)
		f.about["request"] = data.Request
		if s.Call != "" {
			f.parent = call
		}
	default:
		f.name, f.id = "start", spanID(ref, "start", s.Run)
	}
	t.send(f)
}

func (t *tracer) send(f finished) {
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{
		contracts.HeaderTraceparent: f.traceparent,
	})
	sender := trace.SpanContextFromContext(ctx)
	if !sender.IsValid() {
		return
	}
	kind := trace.SpanKindConsumer
	if f.parent.IsValid() {
		ctx, kind = trace.ContextWithSpanContext(ctx, sender.WithSpanID(f.parent)), trace.SpanKindInternal
	}
	_, span := t.spans.Start(context.WithValue(ctx, chosenID{}, f.id), f.name, trace.WithTimestamp(f.from),
		trace.WithSpanKind(kind))
	f.about["project"], f.about["thread"], f.about["outcome"] = f.ref.Project, f.ref.Thread, f.outcome
	for name, value := range f.about {
		if value != "" {
			span.SetAttributes(attribute.String("belay."+name, value))
		}
	}
	if f.failed {
		span.SetStatus(codes.Error, f.outcome)
	}
	span.End(trace.WithTimestamp(f.from.Add(max(f.to.Sub(f.from), 0))))
}
