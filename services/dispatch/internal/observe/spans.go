package observe

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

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
