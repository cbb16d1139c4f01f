package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
)

// lookups finds out what a command needs that is neither in its family's state nor in the
// World: whether an agent or an attachment exists, and what other journals and checkpoints hold.
type lookups struct {
	bus     *bus.Bus
	journal *journal.Journal
	world   *world
	agents  map[string]config.Agent
	roster  bus.Bucket[contracts.Node]
}

// complete adds those facts to a command, or an objection. Its error is worth another try.
func (l lookups) complete(ctx context.Context, ref contracts.Ref, in thread.Command) (_ thread.Command, err error) {
	switch body := in.Body.(type) {
	case *contracts.Send:
		if err = l.checkAgent(ctx, body.Setup); err == nil {
			err = l.checkAttachments(ctx, ref, body.Attachments)
		}
	case *contracts.Schedule:
		err = l.checkAgent(ctx, body.Setup)
	case *contracts.Fork:
		in.Forked, err = l.prepareFork(ctx, ref, body)
		err = forkError(body, err)
	case *contracts.Rewind:
		in.Target, err = l.prepareRewind(ctx, ref, body)
	case *contracts.Redact:
		in.Selection, err = l.selectRedacted(ctx, ref, body)
	}
	if no, refused := errors.AsType[*contracts.Refusal](err); refused {
		in.Objection, err = no, ctx.Err() // A shutdown may have caused it.
	}
	return in, err
}

// selectRedacted reads the whole journal for what a redact covers. Its error is a refusal
// unless it is worth trying again.
func (l lookups) selectRedacted(ctx context.Context, ref contracts.Ref, c *contracts.Redact) (thread.Selection, error) {
	state, err := existing(ctx, l.journal, ref)
	if err != nil {
		return thread.Selection{}, err
	}
	if no := state.Family.MayRedact(); no != nil {
		return thread.Selection{}, no
	}
	return redact.Select(l.journal.Scan(ctx, state, 0), c)
}

// checkAgent refuses an agent that neither this service's configuration nor any
// node of the pool has named. It asks the roster, not the living nodes, so that a
// message is accepted while its node is down.
func (l lookups) checkAgent(ctx context.Context, setup contracts.Setup) error {
	_, configured := l.agents[setup.Agent]
	if configured || setup.Agent == "" || slices.Contains(config.Presets, setup.Agent) {
		return nil
	}
	nodes, err := l.roster.List(ctx, "*")
	if err != nil {
		return err
	}
	known := slices.Collect(maps.Keys(l.agents))
	for _, node := range nodes {
		for _, agent := range node.Agents {
			if setup.Pool == "" || setup.Pool == node.Pool {
				known = append(known, agent.Name)
			}
		}
	}
	// With nothing to go by, the first node to join is the judge.
	if len(known) == 0 || slices.Contains(known, setup.Agent) {
		return nil
	}
	known = slices.Compact(slices.Sorted(slices.Values(append(known, config.Presets...))))
	return contracts.Refuse(contracts.CodeInvalid,
		"unknown agent %q in pool %s: use one of %s, or add it to the configuration",
		setup.Agent, cmp.Or(setup.Pool, contracts.DefaultPool), strings.Join(known, ", "))
}

func (l lookups) checkAttachments(ctx context.Context, ref contracts.Ref, attachments []contracts.Attachment) error {
	for _, a := range attachments {
		switch size, err := blob.Claim(ctx, l.bus.JS, ref, a.Object); {
		case errors.Is(err, blob.ErrNotFound):
			return contracts.Refuse(contracts.CodeNotFound, "there is no object %q: put it in the object store %s first",
				a.Object, contracts.BlobBucket(ref.Project))
		case bus.IsStoreFull(err):
			return bus.StoreFull()
		case err != nil:
			return err
		case size > contracts.MaxAttachment:
			return contracts.Refuse(contracts.CodeTooLarge, "object %q is larger than %d MiB: put it in the workspace instead",
				a.Object, contracts.MaxAttachment>>20)
		}
	}
	return nil
}

// forkPatience is how long a fork waits for an object of its source that cannot be read.
const forkPatience = 4 * time.Second

// prepareFork copies what a fork begins with, so that it outlives its source, and
// returns its first event. A second call finds the copies made. Its error is a
// refusal unless it is worth trying again.
func (l lookups) prepareFork(
	ctx context.Context, ref contracts.Ref, c *contracts.Fork,
) (*contracts.ThreadCreated, error) {
	// The state machine answers for a name that is taken.
	if target, err := l.journal.Load(ctx, ref); err != nil || target.Family.Exists() || target.Family.Deleted {
		return nil, err
	}
	if store := l.world.now().Store; !store.Admits(c.Verb()) {
		return nil, store.Refusal
	}
	source, err := existing(ctx, l.journal, contracts.Ref{Project: ref.Project, Thread: c.From})
	if err != nil {
		return nil, err
	}
	at, err := l.forkPoint(ctx, source, c.Run)
	if err != nil {
		return nil, err
	}
	created, no := source.Family.Forking(c, at)
	if no != nil {
		return nil, no
	}
	if c.Agent != "" {
		if err := l.checkAgent(ctx, created.Setup); err != nil {
			return nil, err
		}
	}
	created.Fork.Transcript = fmt.Sprintf("%s/transcripts/%s.%d", ref.Thread, c.From, at.Through)
	if n := source.Family.Redactions; n > 0 { // An earlier attempt's copy may have the texts.
		created.Fork.Transcript += fmt.Sprint(".x", n)
	}
	from := blob.Checkpoints{JS: l.bus.JS, Ref: source.Family.Ref}
	to := blob.Copies{Checkpoints: blob.Checkpoints{JS: l.bus.JS, Ref: ref}}
	if err := l.copyTranscript(ctx, source, at, to, created.Fork.Transcript); err != nil {
		return nil, err
	}
	if saved := created.Fork.Saved; saved != nil {
		own := blob.Sessions(to.Checkpoints)
		switch err := checkpoint.CopySession(ctx, blob.Sessions(from).Open, own, saved.Copy); {
		case bus.IsUnanswered(err):
			return nil, err
		case err != nil: // It was redacted, or is damaged. The transcript has to do.
			created.Fork.Saved = nil
		}
	}
	return created, checkpoint.Copy(ctx, from.Open, to, created.Fork.Checkpoint)
}

// forkPoint is the end of a run. By default it is where the root stands, which is the
// end of its latest run unless it has been rewound since.
func (l lookups) forkPoint(ctx context.Context, source journal.State, run string) (thread.Point, error) {
	if rewound := source.Family.RewoundTo; run == "" && rewound != nil {
		return *rewound, nil
	}
	end, err := runEnd(ctx, l.journal, source, run)
	if err != nil {
		return thread.Point{}, err
	}
	return thread.PointOf(end), nil
}

func (l lookups) copyTranscript(
	ctx context.Context, source journal.State, at thread.Point, to blob.Copies, object string,
) error {
	project := source.Family.Ref.Project
	if held, err := to.Holds(ctx, object); held || err != nil {
		return err
	}
	replay := func(ctx context.Context, span wire.Span, see func(contracts.Event)) error {
		events := l.journal.Events
		if span.Through-span.After > contracts.MaxPage {
			events = l.journal.Scan
		}
		for event, err := range events(ctx, source, span.After) {
			if err != nil {
				return err
			}
			if event.Child == at.Child {
				see(event)
			}
			if event.Seq == span.Through {
				return nil
			}
		}
		return errors.New("it was deleted meanwhile") // The reading has gone on at its tombstone.
	}
	t, err := transcript.Read(ctx, l.bus.JS, transcript.Source{
		Project: project, Inherited: source.Family.Inherited(at.Child),
		Spans:  source.Family.Conversation(at.Child, at.Through),
		Replay: replay, Patience: forkPatience,
	})
	if err != nil {
		return err
	}
	body, err := contracts.JSON.Marshal(t)
	if err != nil {
		return err
	}
	return blob.Write(ctx, l.bus.JS, source.Family.Ref, object, bytes.NewReader(body))
}

// forkError refuses a fork that could not be prepared, though NATS answered. No retry mends
// a damaged object.
func forkError(c *contracts.Fork, err error) error {
	if _, refused := errors.AsType[*contracts.Refusal](err); refused || err == nil || bus.IsUnanswered(err) {
		return err
	}
	return contracts.Refuse(contracts.CodeBusy, "thread %s could not be copied (%v): send the fork again, with a new id",
		c.From, contracts.Abridge(err.Error(), contracts.MaxReason))
}

// readBackTime bounds the reading of a rewind's target, for which the family's other input waits.
const readBackTime = 15 * time.Second

// prepareRewind finds where a rewind leads, and reads that checkpoint back. Its error
// is a refusal unless it is worth trying again.
func (l lookups) prepareRewind(
	ctx context.Context, ref contracts.Ref, c *contracts.Rewind,
) (*contracts.RewindPoint, error) {
	state, err := existing(ctx, l.journal, ref)
	if err != nil {
		return nil, err
	}
	if no := state.Family.MayRewind(); no != nil {
		return nil, no
	}
	if store := l.world.now().Store; !store.Admits(c.Verb()) {
		return nil, store.Refusal
	}
	target, err := l.rewindTarget(ctx, state, c)
	if err != nil {
		return nil, err
	}
	if no := l.readBack(ctx, state.Family, target); no != nil {
		return nil, no
	}
	return &target, nil
}

func (l lookups) rewindTarget(
	ctx context.Context, state journal.State, c *contracts.Rewind,
) (target contracts.RewindPoint, err error) {
	var no *contracts.Refusal
	if c.Undo {
		target, no = state.Family.Undoing(c.Rewind)
	} else {
		end, err := runEnd(ctx, l.journal, state, c.Run)
		if err != nil {
			return target, err
		}
		target, no = state.Family.RewindTo(thread.PointOf(end))
	}
	if no != nil {
		return target, no
	}
	return target, nil
}

// readBack refuses a target that cannot be read in full. It never tries again, as one
// damaged object or silent node would then keep a Stop from the thread.
func (l lookups) readBack(ctx context.Context, f *thread.Family, target contracts.RewindPoint) *contracts.Refusal {
	ctx, cancel := context.WithTimeout(ctx, readBackTime)
	defer cancel()
	err := checkpoint.Check(ctx, l.checkpoints(f), target.Checkpoint)
	if err == nil {
		return nil
	}
	no, refused := errors.AsType[*contracts.Refusal](err)
	switch cause := contracts.Abridge(err.Error(), contracts.MaxReason); {
	case refused && no.Code == contracts.CodeBusy:
		return no
	case ctx.Err() != nil || bus.IsUnanswered(err):
		return contracts.Refuse(contracts.CodeBusy,
			"the checkpoint to go back to could not be read in time (%s): send the rewind again, with a new id", cause)
	default:
		return contracts.Refuse(contracts.CodeDamaged,
			"the checkpoint to go back to is damaged or missing (%s): choose another run, or restore a backup", cause)
	}
}

// checkpoints reads those of the root's workspace, from the store or from its node.
func (l lookups) checkpoints(f *thread.Family) checkpoint.Source {
	changes, _ := f.Changes("") // There is always a root.
	if changes.Node == "" {
		return blob.Checkpoints{JS: l.bus.JS, Ref: f.Ref}.Open
	}
	return checkpoint.InParts(func(ctx context.Context, query contracts.PartQuery) (contracts.Part, error) {
		return readPart(ctx, l.bus, changes.Node, wire.PartRequest{Ref: f.Ref, PartQuery: query})
	})
}
