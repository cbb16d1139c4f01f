package cli

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// erasureTime is how long delete and redact wait for the servers to overwrite a thread's texts.
const erasureTime = 10 * time.Minute

// consent asks before something is erased, unless yes is set.
func (a *app) consent(ctx context.Context, yes bool, question, instead string) error {
	if yes {
		return nil
	}
	person := answersFrom(false, a.err.Terminal, "")
	if !person.typed {
		return usage("there is no terminal to ask at, and this cannot be undone").try("Give --yes%s.", instead)
	}
	return a.confirm(ctx, person, question, "nothing was erased")
}

// awaitErasure waits for what follows an accepted delete or redact: for dispatch, the nodes that
// are alive and projection. For a redact, inStore waits for dispatch and returns the redaction's id.
func (a *app) awaitErasure(ctx context.Context, thread string, inStore func(context.Context) (string, error)) error {
	ctx, cancel := awake.WithTimeout(ctx, erasureTime)
	defer cancel()
	_, err := awaited(ctx, a, thread, "its texts to be overwritten", func(ctx context.Context) (none struct{}, err error) {
		js, err := jetstream.New(a.client.Conn())
		item := "*"
		if err == nil && inStore != nil {
			item, err = inStore(ctx)
		}
		if err != nil {
			return none, err
		}
		return none, a.awaitTraces(ctx, bus.Over(js), contracts.Ref{Project: a.project, Thread: thread}, item)
	})
	if err != nil {
		return explain(err).try("The command stands, but its erasure is not known to be complete. That goes on while Belay runs: dispatch's log says what holds it up.")
	}
	// Projection answers once it has caught up. One that is down erases its rows when it is back.
	_, _ = a.client.Threads(ctx, contracts.ThreadsQuery{ListQuery: contracts.ListQuery{Limit: 1}})
	return nil
}

func (a *app) awaitTraces(ctx context.Context, b *bus.Bus, ref contracts.Ref, item string) error {
	if err := b.AwaitNone(ctx, contracts.StreamRuns, wire.ErasureSubject(ref)); err != nil {
		return err
	}
	// A delete's items are in place before its receipt. A redaction's follow from a stored
	// tick, which leaves the inbox only after them.
	if err := b.AwaitNone(ctx, contracts.StreamInbox, bus.FamilyInbox(ref, wire.FromSweep)); err != nil {
		return err
	}
	nodes, err := a.client.Nodes(ctx)
	for _, node := range nodes {
		if node.Alive {
			if err := local.AwaitTidy(ctx, b, ref, node.Name, item); err != nil {
				return err
			}
		} else if left, _ := b.Next(ctx, contracts.StreamRuns, wire.NodeWork(node.Name)+"."+ref.String()+"."+item, 0); left != nil {
			a.note("Node %s is gone, and keeps its files of the thread until it is back.", node.Name)
		}
	}
	return err
}
