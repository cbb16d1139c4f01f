package dispatch

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/thread"
)

// inform adds to an input the facts that the state machine cannot look up.
func (d *dispatcher) inform(ctx context.Context, ref contracts.Ref, in thread.Input) (_ thread.Input, err error) {
	switch in := in.(type) {
	case thread.Report:
		in.Drained = d.fleet.drained()
		return in, nil
	case thread.Redacted:
		in.Drained = d.fleet.drained()
		return in, nil
	case thread.Tick:
		in.Drained, in.Retention, in.OutOfTouch = d.fleet.drained(), d.retention, !d.inTouch.steady(time.Now())
		in.Nodes, err = d.liveness(ctx, ref)
		maps.DeleteFunc(in.Nodes, func(_, incarnation string) bool { return d.mayReturn(incarnation) })
		return in, err
	case thread.Command:
		in.Drained = d.fleet.drained()
		switch body := in.Body.(type) {
		case *contracts.Fork:
			if in.Forked, err = d.prepareFork(ctx, ref, body); bus.IsUnanswered(err) {
				return in, err
			}
			in.Objection = forkObjection(body, err)
			return in, ctx.Err()
		case *contracts.Rewind:
			in.Target, err = d.prepareRewind(ctx, ref, body)
			if no, refused := errors.AsType[*contracts.Refusal](err); refused {
				in.Objection, err = no, ctx.Err()
			}
		case *contracts.Answer:
			in.Nodes, err = d.liveness(ctx, ref)
			maps.DeleteFunc(in.Nodes, func(_, incarnation string) bool { return d.mayReturn(incarnation) })
		case *contracts.Redact:
			in.Selection, err = d.selectRedacted(ctx, ref, body)
			if no, refused := errors.AsType[*contracts.Refusal](err); refused {
				in.Objection, err = no, ctx.Err()
			}
		case *contracts.Recover:
			in.Nodes, err = d.liveness(ctx, ref)
		case *contracts.Schedule:
			in.Objection, err = d.checkAgent(ctx, body.Setup)
		case *contracts.Send:
			if in.Objection, err = d.checkAgent(ctx, body.Setup); in.Objection == nil && err == nil {
				in.Objection, err = d.checkAttachments(ctx, ref, body.Attachments)
			}
		}
		return in, err
	default:
		return in, nil
	}
}

// selectRedacted reads the whole journal for what a redact covers. Its error is a refusal
// unless it is worth trying again.
func (d *dispatcher) selectRedacted(ctx context.Context, ref contracts.Ref, c *contracts.Redact) (thread.Selection, error) {
	state, err := d.existing(ctx, ref)
	if err != nil {
		return thread.Selection{}, err
	}
	if no := state.Family.MayRedact(); no != nil {
		return thread.Selection{}, no
	}
	return redact.Select(d.journal.Scan(ctx, state, 0), c)
}
