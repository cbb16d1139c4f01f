package dispatch

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

func (d *dispatcher) changes(ctx context.Context, c api.Call) (any, error) {
	var query contracts.ChangesQuery
	state, err := d.parseAndLoad(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	changes, no := state.Family.Changes(query.Child)
	if no != nil {
		return nil, no
	}
	if query.Run == "" {
		return changes, nil
	}
	end, err := d.runEnd(ctx, state, query.Run)
	if err != nil {
		return nil, err
	}
	if changes := end.Data.(*contracts.RunEnded).Changes; changes != nil {
		return changes, nil
	}
	return contracts.Changes{}, nil
}

func (d *dispatcher) runEnd(ctx context.Context, state journal.State, run string) (contracts.Event, error) {
	run, number, no := state.Family.Ended(run)
	if no != nil {
		return contracts.Event{}, no
	}
	return d.journal.RunEnd(ctx, state, run, number)
}

// checkpointPart relays a read to the node that keeps a family's checkpoints. A project's
// users cannot reach the nodes, which serve every project.
func (d *dispatcher) checkpointPart(ctx context.Context, c api.Call) (any, error) {
	request := wire.PartRequest{Ref: c.Ref}
	state, err := d.parseAndLoad(ctx, c, &request.PartQuery)
	if err != nil {
		return nil, err
	}
	changes, _ := state.Family.Changes("") // There is always a root.
	if changes.Node == "" {
		return nil, contracts.Refuse(contracts.CodeNotFound, "no node keeps checkpoints of thread %s: look in the object store %s", c.Ref.Thread, contracts.BlobBucket(c.Ref.Project))
	}
	return d.readPart(ctx, changes.Node, request)
}

func (d *dispatcher) readPart(ctx context.Context, node string, request wire.PartRequest) (contracts.Part, error) {
	msg, err := bus.Message(wire.PartSubject(node), request)
	if err != nil {
		return contracts.Part{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	answer, err := d.bus.Conn.RequestMsgWithContext(ctx, msg)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
		return contracts.Part{}, contracts.Refuse(contracts.CodeBusy, "the checkpoints of a folder stay on its node, and node %s does not answer: start it again", node)
	}
	if err != nil {
		return contracts.Part{}, err
	}
	var reply wire.PartReply
	if err = contracts.Unmarshal(answer.Data, &reply); reply.Error != "" {
		return contracts.Part{}, contracts.Refuse(contracts.CodeNotFound, "node %s cannot read the checkpoint: %s", node, reply.Error)
	}
	return reply.Part, err
}
