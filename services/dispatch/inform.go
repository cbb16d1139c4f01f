package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/blob"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/thread"
)

// inform adds to an input the facts that the state machine cannot look up.
func (d *dispatcher) inform(ctx context.Context, ref contracts.Ref, in thread.Input) (_ thread.Input, err error) {
	switch in := in.(type) {
	case thread.Report:
		in.Drained = d.fleet.current()
		return in, nil
	case thread.Tick:
		in.Drained, in.Retention = d.fleet.current(), d.retention
		in.Nodes, err = d.liveness(ctx, ref)
		maps.DeleteFunc(in.Nodes, func(_, incarnation string) bool { return d.mayReturn(incarnation) })
		return in, err
	case thread.Command:
		in.Drained = d.fleet.current()
		switch body := in.Body.(type) {
		case *contracts.Fork:
			in.Forked, err = d.prepareFork(ctx, ref, body)
			in.Objection = forkObjection(body, err)
			return in, ctx.Err()
		case *contracts.Recover:
			in.Nodes, err = d.liveness(ctx, ref)
		case *contracts.Schedule:
			in.Objection, err = d.checkAgent(ctx, body.Setup)
		case *contracts.Send:
			if in.Objection, err = d.checkAgent(ctx, body.Setup); in.Objection == nil && err == nil {
				in.Objection, err = d.checkAttachments(ctx, ref.Project, body.Attachments)
			}
		}
		return in, err
	default:
		return in, nil
	}
}

// liveness reads the state first. A node registers before it claims, so it is
// never found missing for an environment that it has only just made.
func (d *dispatcher) liveness(ctx context.Context, ref contracts.Ref) (thread.Liveness, error) {
	state, err := d.journal.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	nodes := thread.Liveness{}
	for _, name := range state.Family.Nodes() {
		if nodes[name], err = d.incarnation(ctx, name); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// incarnation returns "" for a node whose heartbeat has expired.
func (d *dispatcher) incarnation(ctx context.Context, name string) (string, error) {
	node, err := d.nodes.Get(ctx, name)
	if node == nil {
		return "", err
	}
	return node.Incarnation, nil
}

// mayReturn reports whether a node's key may have expired only because NATS was away.
func (d *dispatcher) mayReturn(incarnation string) bool {
	return incarnation == "" && !d.inTouch.steady(time.Now())
}

// checkAgent refuses an agent that neither this service's configuration nor any
// node of the pool has named. It asks the roster, not the living nodes, so that a
// message is accepted while its node is down.
func (d *dispatcher) checkAgent(ctx context.Context, setup contracts.Setup) (*contracts.Refusal, error) {
	if _, configured := d.agents[setup.Agent]; configured || setup.Agent == "" || slices.Contains(config.Presets, setup.Agent) {
		return nil, nil
	}
	nodes, err := d.roster.List(ctx, "*")
	if err != nil {
		return nil, err
	}
	known := slices.Collect(maps.Keys(d.agents))
	for _, node := range nodes {
		for _, agent := range node.Agents {
			if setup.Pool == "" || setup.Pool == node.Pool {
				known = append(known, agent.Name)
			}
		}
	}
	// With nothing to go by, the first node to join is the judge.
	if len(known) == 0 || slices.Contains(known, setup.Agent) {
		return nil, nil
	}
	known = slices.Compact(slices.Sorted(slices.Values(append(known, config.Presets...))))
	return contracts.Refuse(contracts.CodeInvalid, "unknown agent %q in pool %s: use one of %s, or add it to the configuration",
		setup.Agent, cmp.Or(setup.Pool, contracts.DefaultPool), strings.Join(known, ", ")), nil
}

func (d *dispatcher) checkAttachments(ctx context.Context, project string, attachments []contracts.Attachment) (*contracts.Refusal, error) {
	for _, a := range attachments {
		switch size, err := blob.Size(ctx, d.bus.JS, project, a.Object); {
		case errors.Is(err, blob.ErrNotFound):
			return contracts.Refuse(contracts.CodeNotFound, "there is no object %q: put it in the object store %s first",
				a.Object, contracts.BlobBucket(project)), nil
		case err != nil:
			return nil, err
		case size > contracts.MaxAttachment:
			return contracts.Refuse(contracts.CodeTooLarge, "object %q is larger than %d MiB: put it in the workspace instead",
				a.Object, contracts.MaxAttachment>>20), nil
		}
	}
	return nil, nil
}
