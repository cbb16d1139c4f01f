package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
)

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

func (d *dispatcher) checkAttachments(ctx context.Context, ref contracts.Ref, attachments []contracts.Attachment) (*contracts.Refusal, error) {
	for _, a := range attachments {
		switch size, err := blob.Claim(ctx, d.bus.JS, ref, a.Object); {
		case errors.Is(err, blob.ErrNotFound):
			return contracts.Refuse(contracts.CodeNotFound, "there is no object %q: put it in the object store %s first",
				a.Object, contracts.BlobBucket(ref.Project)), nil
		case bus.IsStoreFull(err):
			return bus.StoreFull(), nil
		case err != nil:
			return nil, err
		case size > contracts.MaxAttachment:
			return contracts.Refuse(contracts.CodeTooLarge, "object %q is larger than %d MiB: put it in the workspace instead",
				a.Object, contracts.MaxAttachment>>20), nil
		}
	}
	return nil, nil
}
