package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// queries answers questions about one thread. Any replica can, so they pass no queue.
type queries struct {
	bus     *bus.Bus
	journal *journal.Journal
	world   *world
}

func (q queries) answer(ctx context.Context, c api.Call) (any, error) {
	switch c.Verb {
	case contracts.VerbGet:
		return q.get(ctx, c)
	case contracts.VerbEvents:
		return q.events(ctx, c)
	case contracts.VerbOutcome:
		return q.outcome(ctx, c)
	case contracts.VerbSchedules:
		return q.schedules(ctx, c)
	case contracts.VerbChanges:
		return q.changes(ctx, c)
	case contracts.VerbCheckpoint:
		return q.checkpointPart(ctx, c)
	case contracts.VerbStore:
		return struct{}{}, blob.Create(ctx, q.bus.JS, c.Project)
	default:
		_, unknown := contracts.ParseCommand(c.Verb, c.Body)
		return nil, unknown
	}
}

// parseAndLoad reads a query, and the state that it is about.
func (q queries) parseAndLoad(ctx context.Context, c api.Call, query any) (journal.State, error) {
	if no := contracts.Parse(c.Body, query); no != nil {
		return journal.State{}, no
	}
	return existing(ctx, q.journal, c.Ref)
}

func existing(ctx context.Context, j *journal.Journal, ref contracts.Ref) (journal.State, error) {
	state, err := j.Load(ctx, ref)
	if err == nil && !state.Family.Exists() {
		return state, state.Family.Absent()
	}
	return state, err
}

func (q queries) get(ctx context.Context, c api.Call) (any, error) {
	var query contracts.Header
	state, err := q.parseAndLoad(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	view, no := state.Family.ViewOf(query.Child)
	if no != nil {
		return nil, no
	}
	if err := q.explain(ctx, state.Family, &view); err != nil {
		return nil, err
	}
	// Every message, request and folder must show, so it is their text that gives way.
	for size := contracts.MaxInline; size > 0 && c.Size(view) > c.Room; size /= 4 {
		abridge(&view, size)
	}
	return view, nil
}

// explain reads the heartbeats of the nodes that a thread waits for.
func (q queries) explain(ctx context.Context, f *thread.Family, view *contracts.Thread) error {
	names, pool := f.Awaited(*view)
	world, err := q.world.withNodes(ctx, names)
	var live []contracts.Node
	if err == nil && pool != "" {
		live, err = q.world.liveNodes(ctx)
	}
	if err != nil {
		return err
	}
	f.Explain(view, world, slices.DeleteFunc(live, func(n contracts.Node) bool { return n.Pool != pool }))
	return nil
}

func abridge(view *contracts.Thread, size int) {
	for i := range view.Queue {
		if m := &view.Queue[i]; len(m.Text) > size {
			m.Text, m.Cut = contracts.Abridge(m.Text, size), true
		}
	}
	for i := range view.Folders {
		folder := &view.Folders[i]
		folder.Unsaved = contracts.Abridge(folder.Unsaved, size)
	}
	for i := range view.Requests {
		if r := &view.Requests[i]; r.Size()+len(r.Schema) > size {
			r.Action, r.Schema = r.Abridge(size), ""
		}
	}
}

// pageTime is how long a page of events may take to fill.
const pageTime = time.Second

func (q queries) events(ctx context.Context, c api.Call) (any, error) {
	var query struct {
		contracts.Header
		contracts.EventsQuery
	}
	state, err := q.parseAndLoad(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	page, room := contracts.EventPage{Events: []contracts.Event{}, Seq: state.Family.Seq}, c.Room
	// Each commit is a read of its own, and a slow page would keep other queries waiting.
	var enough time.Time
	for event, err := range q.journal.Events(ctx, state, query.After) {
		if errors.Is(err, journal.ErrBehind) {
			break // The page's seq tells the reader to ask for the rest.
		}
		if err != nil {
			return nil, err
		}
		if enough.IsZero() { // The search for the first one does not count, or it could be the only one.
			enough = time.Now().Add(pageTime)
		}
		room -= c.Size(event) + 1
		if (room < 0 || time.Now().After(enough)) && len(page.Events) > 0 {
			break
		}
		page.Events = append(page.Events, event)
		if len(page.Events) == contracts.PageSize(query.Limit) {
			break
		}
	}
	return page, nil
}

func (q queries) outcome(ctx context.Context, c api.Call) (any, error) {
	var query contracts.OutcomeQuery
	state, err := q.parseAndLoad(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	return q.journal.Outcome(ctx, state, query)
}

func (q queries) schedules(ctx context.Context, c api.Call) (any, error) {
	state, err := q.parseAndLoad(ctx, c, new(contracts.Header))
	if err != nil {
		return nil, err
	}
	return state.Family.ScheduleList(), nil
}

func (q queries) changes(ctx context.Context, c api.Call) (any, error) {
	var query contracts.ChangesQuery
	state, err := q.parseAndLoad(ctx, c, &query)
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
	end, err := runEnd(ctx, q.journal, state, query.Run)
	if err != nil {
		return nil, err
	}
	if changes := end.Data.(*contracts.RunEnded).Changes; changes != nil {
		return changes, nil
	}
	return contracts.Changes{}, nil
}

func runEnd(ctx context.Context, j *journal.Journal, state journal.State, run string) (contracts.Event, error) {
	run, number, no := state.Family.Ended(run)
	if no != nil {
		return contracts.Event{}, no
	}
	return j.RunEnd(ctx, state, run, number)
}

// checkpointPart relays a read to the node that keeps a family's checkpoints. A project's
// users cannot reach the nodes, which serve every project.
func (q queries) checkpointPart(ctx context.Context, c api.Call) (any, error) {
	request := wire.PartRequest{Ref: c.Ref}
	state, err := q.parseAndLoad(ctx, c, &request.PartQuery)
	if err != nil {
		return nil, err
	}
	changes, _ := state.Family.Changes("") // There is always a root.
	if changes.Node == "" {
		return nil, contracts.Refuse(contracts.CodeNotFound,
			"no node keeps checkpoints of thread %s: look in the object store %s", c.Ref.Thread,
			contracts.BlobBucket(c.Ref.Project))
	}
	return readPart(ctx, q.bus, changes.Node, request)
}

func readPart(ctx context.Context, b *bus.Bus, node string, request wire.PartRequest) (contracts.Part, error) {
	msg, err := bus.Message(wire.PartSubject(node), request)
	if err != nil {
		return contracts.Part{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	answer, err := b.Conn.RequestMsgWithContext(ctx, msg)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
		return contracts.Part{}, contracts.Refuse(contracts.CodeBusy,
			"the checkpoints of a folder stay on its node, and node %s does not answer: start it again", node)
	}
	if err != nil {
		return contracts.Part{}, err
	}
	var reply wire.PartReply
	if err = contracts.Unmarshal(answer.Data, &reply); reply.Error != "" {
		return contracts.Part{}, contracts.Refuse(contracts.CodeNotFound,
			"node %s cannot read the checkpoint: %s", node, reply.Error)
	}
	return reply.Part, err
}
