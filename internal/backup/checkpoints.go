package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/journal"
)

// latest has the latest checkpoint of each thread of a family, by its child id. Threads
// that share a workspace share the pointer. It is nil if the checkpoints stay on a node.
//
// It stands in for the family's whole state, which is too large to keep for every family.
type latest map[string]*contracts.Checkpoint

// aboutFiles are the events that follow reads.
var aboutFiles = []contracts.Payload{
	new(contracts.ThreadCreated), new(contracts.ChildCreated), new(contracts.WorkspacePrepared), new(contracts.CheckpointTaken), new(contracts.ThreadRewound),
}

// follow returns l after a commit.
func (l latest) follow(c *commit) latest {
	types := nats.Header(c.Header).Get(contracts.HeaderEvents)
	if !slices.ContainsFunc(aboutFiles, func(p contracts.Payload) bool { return strings.Contains(types, string(contracts.TypeOf(p))) }) {
		return l
	}
	r, _ := journal.Decode(c.Body) // A damaged commit is copied as it is, and is for `belay verify` to report.
	for _, e := range r.Events {
		if created, ok := e.Data.(*contracts.ThreadCreated); ok && created.Workspace.Dir == "" {
			l = latest{"": new(contracts.Checkpoint)}
		}
		l.enter(e)
	}
	return l
}

func (l latest) enter(e contracts.Event) {
	if child, ok := e.Data.(*contracts.ChildCreated); ok && l[child.Parent] != nil {
		l[e.Child] = l[child.Parent]
		if child.Checkout {
			l[e.Child] = new(*l[child.Parent])
		}
	}
	at := l[e.Child]
	if at == nil {
		return
	}
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		if data.Fork != nil {
			*at = data.Fork.Checkpoint
		}
	case *contracts.WorkspacePrepared:
		if data.Number >= at.Number { // A thread that shares the folder may have got further.
			*at = data.Checkpoint
		}
	case *contracts.CheckpointTaken:
		*at = data.Checkpoint
	case *contracts.ThreadRewound:
		*at = data.Checkpoint
	default:
	}
}

// checkpoints finds the families whose latest checkpoints the file does not have whole.
func (t *taker) checkpoints(ctx context.Context) error {
	for ref, l := range t.latest {
		read := map[contracts.Checkpoint]bool{}
		for _, c := range l {
			if read[*c] {
				continue
			}
			read[*c] = true
			switch damage := checkpoint.Check(ctx, t.copied(ref), *c); {
			case damage == nil:
			case ctx.Err() != nil || bus.IsUnanswered(damage):
				return fmt.Errorf("read the checkpoints of %s: %w", ref, damage)
			default:
				t.incomplete[ref] = true
			}
		}
	}
	return nil
}

// copied reads from the store what the file has. An object may have been mended since
// it was left out.
func (t *taker) copied(ref contracts.Ref) checkpoint.Source {
	return func(ctx context.Context, commit string) (io.ReadCloser, error) {
		if !t.whole[object{ref.Project, contracts.CheckpointObject(ref.Thread, commit)}] {
			return nil, errors.New("it is not in the backup")
		}
		return blob.Checkpoints{JS: t.bus.JS, Ref: ref}.Open(ctx, commit)
	}
}
