// Package observe turns what dispatch commits into metrics and spans.
//
// Only the replica that wrote a commit sees it, and only once, so a redelivery or a
// replay counts nothing twice. The price is that a crash just after a commit loses
// its share. A span is sent when it ends, and its id follows from what it is about, so
// the parts of a trace meet whichever replicas saw them.
package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/thread"
)

// Observer has metrics, a tracer, both or neither.
type Observer struct {
	metrics *metrics
	tracer  *tracer
}

// New returns the observer that env asks for.
func New(ctx context.Context, env service.Env) (o Observer, err error) {
	if env.Monitor != nil {
		o.metrics = newMetrics(env.Monitor)
	}
	if env.Tracing {
		o.tracer, err = newTracer(ctx, env.Log)
	}
	return o, err
}

// Close sends the spans that wait.
func (o Observer) Close() {
	if o.tracer != nil {
		o.tracer.close()
	}
}

// Command notes a command that has just been decided, and was stored at a time.
func (o Observer) Command(ref contracts.Ref, c thread.Command, stored time.Time, receipt contracts.Receipt) {
	if o == (Observer{}) {
		return
	}
	if !slices.Contains(verbs, c.Verb) { // A sender can make up any number of them.
		c.Verb = "unknown"
	}
	if o.metrics != nil {
		o.metrics.commands.WithLabelValues(string(c.Verb), string(cmp.Or(receipt.Code, contracts.Code(receipt.Status)))).Inc()
	}
	if o.tracer != nil {
		o.tracer.command(ref, c, stored, receipt)
	}
}

var verbs = contracts.CommandVerbs()

// Commit notes what an input has just committed, if anything.
func (o Observer) Commit(r journal.Result) {
	if o == (Observer{}) || len(r.Committed.Events) == 0 {
		return
	}
	if o.metrics != nil {
		o.metrics.count(r.Committed.Events)
		for _, bill := range r.Before.Bills(r.Committed) {
			o.metrics.bill(bill)
		}
	}
	for span := range r.Before.Spans(r.Committed) {
		if o.metrics != nil {
			o.metrics.time(span)
		}
		if o.tracer != nil {
			o.tracer.span(r.Family.Ref, span)
		}
	}
}
