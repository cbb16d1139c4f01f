package thread

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// View returns the root thread as clients see it. The family must exist.
func (f *Family) View() contracts.Thread { return f.view(f.Threads[0]) }

// ViewOf is View for a child, or for the root if child is empty.
func (f *Family) ViewOf(child string) (contracts.Thread, *contracts.Refusal) {
	t := f.thread(child)
	if t == nil {
		return contracts.Thread{}, f.noChild(child)
	}
	return f.view(t), nil
}

// Awaited returns the nodes whose life [Family.Explain] needs to know, and the pool whose
// nodes it needs, if any. Most views need neither.
func (f *Family) Awaited(view contracts.Thread) (nodes []string, pool string) {
	if t := f.awaitsNode(view.Child); t != nil && f.home(t) == "" {
		pool = t.Setup.Pool
	} else if t != nil {
		nodes = append(nodes, f.home(t))
	}
	if t := f.thread(view.Child); t.quarantined() {
		nodes = including(nodes, t.Env.Node)
	}
	for _, folder := range view.Folders {
		if folderWaits(view, f.Archived, folder) {
			nodes = including(nodes, folder.Node)
		}
	}
	return nodes, pool
}

// Explain adds to a view what the thread waits for in vain. That is no part of the journal,
// as it ends when a node joins. Pool has the live nodes of the pool that is awaited.
func (f *Family) Explain(view *contracts.Thread, w World, pool []contracts.Node) {
	switch waiting := f.awaitsNode(view.Child); {
	case waiting == nil:
	case f.home(waiting) == "":
		view.WaitsFor = emptyPool(waiting.Setup.Pool, pool)
	case w.silent(f.home(waiting)):
		view.WaitsFor = f.absentNode(waiting, w)
	}
	t := f.thread(view.Child)
	if view.WaitsFor != nil && view.WaitsFor.Node == view.Node && view.Stays == "" {
		view.Stays = f.stranded(t)
	}
	for i, folder := range view.Folders {
		view.Folders[i].Away = folderWaits(*view, f.Archived, folder) && w.silent(folder.Node)
	}
	// A quarantine lifts by itself if the node comes back with its data folder, which has the
	// proof. The item that asks for that may first have gone to the node's earlier process.
	if t.quarantined() {
		incarnation, known := w.incarnation(t.Env.Node)
		if !known || incarnation != "" && wire.SameFolder(incarnation, t.Env.Incarnation) {
			view.LiftsWithinMS = (times.WorkAckWait + t.Env.StopTimeout).Milliseconds()
		}
	}
}

// folderWaits reports whether a folder needs its node: to be saved, or given up.
func folderWaits(view contracts.Thread, archived bool, folder contracts.Folder) bool {
	return folder.Saving || archived && view.Workspace.Dir == ""
}

// awaitsNode returns the first thread, from child down, whose run waits only for a node to
// take it. Without one it returns child itself, if that waits for its node to rewind it.
func (f *Family) awaitsNode(child string) *Thread {
	top := f.thread(child)
	for _, t := range f.subtree(top) {
		if t.Run != nil && !t.claimed() && !t.quarantined() {
			return t
		}
	}
	if f.rewinds(top) {
		return top
	}
	return nil
}

func emptyPool(name string, live []contracts.Node) *contracts.Absence {
	detail := "pool %s has no live node: start one with execution.pool set to that, or stop the thread"
	if slices.ContainsFunc(live, func(n contracts.Node) bool { return !n.Draining }) {
		return nil
	} else if len(live) > 0 {
		detail = "every live node of pool %s is drained: add one, end a drain, or stop the thread"
	}
	return &contracts.Absence{Pool: name, Detail: fmt.Sprintf(detail, name)}
}

func (f *Family) absentNode(t *Thread, w World) *contracts.Absence {
	node := f.home(t)
	state, ways := "is gone", []string{"start it again with its data folder"}
	if !t.inDir() {
		ways = append(ways, "recover the thread to go on from its last checkpoint on another node")
	}
	if why := f.stranded(t); why != "" && w.drained(node) {
		state = fmt.Sprintf("is gone with work that may be unsaved (%s)", contracts.Abridge(why, contracts.MaxReason))
		ways = append(ways, "save it with discard to give that work up")
	}
	if t.Run != nil { // A Stop does not end a rewind.
		ways = append(ways, "stop the thread")
	}
	if last := len(ways) - 1; last > 0 {
		ways[last] = "or " + ways[last]
	}
	detail := fmt.Sprintf("node %s has the workspace, and %s: %s", node, state, strings.Join(ways, ", "))
	return &contracts.Absence{Node: node, Movable: !t.inDir(), Detail: detail}
}

// stranded says why a drain does not move a thread whose node is gone. It is empty
// if a drain does, and for a folder that the sender named.
func (f *Family) stranded(t *Thread) string {
	if t.inDir() {
		return ""
	}
	return f.files(t).stranded()
}

func (f *Family) view(t *Thread) contracts.Thread {
	view := contracts.Thread{
		Summary: contracts.Summary{
			Ref: f.Ref, Setup: t.Setup, Plan: t.Plan, ResumesAt: t.ResumesAt, Status: f.status(t), Seq: f.Seq,
			Run: t.activeRun(), Node: t.Node, Held: t.Held,
			LastRun: t.LastRun, LastOutcome: t.LastEnd.Outcome,
			Queued: len(t.Queue), Open: len(f.Requests), CreatedAt: f.CreatedAt, UpdatedAt: f.UpdatedAt,
		},
		Child:    t.Child,
		Usage:    f.Usage,
		Offer:    t.Offer,
		Sandbox:  t.Sandbox,
		Stays:    f.stays(t),
		Folders:  f.folders(),
		Queue:    make([]contracts.Queued, len(t.Queue)),
		Requests: make([]contracts.Request, len(f.Requests)),
		Children: make([]contracts.Child, len(f.Threads)-1),
	}
	view.Approvals = f.Threads[0].Approvals
	switch {
	case t.quarantined():
		view.Detail = t.Env.Lost
	case t.Run == nil:
		view.Detail, view.Cause = t.LastEnd.Error, t.LastEnd.Cause
	case t.Run.Waiting != nil:
		view.Detail, view.Cause = t.Run.Waiting.Detail, t.Run.Waiting.Cause
	}
	if f.Deleting != nil {
		view.Detail = strings.TrimSpace(view.Detail + "\nThe thread is deleted as soon as its agents are known to be dead.")
	}
	if t.expectsWaking() {
		view.Background = t.Env.Background
	}
	for i, c := range f.Threads[1:] {
		view.Children[i] = contracts.Child{
			Child: c.Child, Parent: c.Parent, Kind: c.Kind, Title: c.Setup.Title, Agent: c.Setup.Agent,
			Status: f.status(c), Outcome: c.End.Outcome, Run: c.activeRun(), Held: c.Held, Queued: len(c.Queue),
			Checkout:  c.owns(),
			ResumesAt: c.ResumesAt,
		}
		if c.Live || c.Run != nil {
			view.Working++
		}
	}
	for i, q := range t.Queue {
		view.Queue[i] = contracts.Queued{Message: q.Message, Lane: q.Lane}
	}
	for i, r := range f.Requests {
		view.Requests[i] = r.Request
	}
	return view
}

func (f *Family) folders() (folders []contracts.Folder) {
	for _, owner := range f.ownersOnNodes() {
		folders = append(folders, contracts.Folder{
			Child: owner.Child, Node: f.home(owner), Unsaved: owner.Files.unsaved(), FilesOnly: owner.Files.FilesOnly,
			Saving: f.hasChore(owner), Discarded: owner.Files.Discarded,
		})
	}
	return folders
}

func (t *Thread) activeRun() string {
	if t.Run == nil {
		return ""
	}
	return t.Run.ID
}

func (f *Family) status(t *Thread) contracts.Status {
	switch {
	case t.quarantined():
		return contracts.StatusQuarantined
	case f.stopOn(t) != nil:
		return contracts.StatusStopping
	case f.Archived:
		return contracts.StatusArchived
	case t.native() && t.Live && slices.ContainsFunc(f.Requests, speaker{Thread: t}.asks):
		return contracts.StatusWaiting
	case t.native() && t.Live:
		return contracts.StatusRunning
	case t.Run == nil && f.paused(t):
		return contracts.StatusPaused
	case t.Run == nil && t.resting():
		return contracts.StatusWaiting
	case t.Run == nil && t.next() == nil:
		return contracts.StatusIdle
	case !t.prompted() && !f.startWaits(t):
		return contracts.StatusStarting
	case f.waitsForPeople(t), t.pausing() && f.paused(t):
		return contracts.StatusWaiting
	}
	return contracts.StatusRunning
}

// Cause places work in a trace: under the command that sent a message, or else under
// a run. Without a Traceparent it is in none. No decision depends on it.
type Cause struct {
	Traceparent  string
	Command, Run string
}

// Span is a stretch of time that an event ended. A message.delivered or a
// run.continued ends the start of a run.
type Span struct {
	Since time.Time
	End   contracts.Event
	// Run, and Call in it, are what the span is or belongs to. Cause is that of Run
	// or, if that is empty, of a native child.
	Run, Call string
	Cause     Cause
	Agent     string
	// Kind is that of a call or of a request.
	Kind string
}

// Spans returns those that a change to f ended.
func (f *Family) Spans(c Change) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		if c.Deletes() { // Nothing was in progress.
			return
		}
		next := f.Apply(Change{Mark: c.Mark})
		for _, e := range c.Events {
			if span, ok := next.spanEndedBy(e); ok && !yield(span) {
				return
			}
			next.apply(e)
		}
	}
}

func (f *Family) spanEndedBy(e contracts.Event) (Span, bool) {
	t := f.thread(e.Child)
	s := Span{End: e, Run: e.Run}
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered, *contracts.RunContinued:
		if t.prompted() { // It steers.
			return s, false
		}
		s.Since = t.Run.DispatchedAt
	case *contracts.RunEnded:
		s.Since = t.Run.DispatchedAt
	case *contracts.ToolEnded:
		call := t.call(e.Run, data.Call)
		s.Since, s.Call, s.Kind = call.Since, call.ID, call.Kind
	case *contracts.RequestSettled:
		r := f.request(data.Request)
		s.Since, s.Run, s.Call, s.Kind = r.RaisedAt, r.Run, r.Call, string(r.Kind)
	case *contracts.StopSettled:
		stop := find(f.Stops, func(s *Stop) bool { return s.ID == data.Stop })
		if stop == nil {
			return s, false
		}
		s.Since = stop.Since
		return s, true
	default:
		return s, false
	}
	s.Agent, s.Cause = t.Setup.Agent, t.Cause
	if s.Run == "" {
		s.Cause = t.Spawn
	}
	return s, true
}

// beneath is the cause of what t's agent starts now.
func (t *Thread) beneath() Cause {
	switch {
	case t.Run == nil && t.native():
		return t.Spawn
	case t.Cause.Traceparent == "":
		return Cause{}
	case t.Run == nil:
		return Cause{Traceparent: t.Cause.Traceparent, Run: t.LastRun}
	}
	return Cause{Traceparent: t.Cause.Traceparent, Run: t.Run.ID}
}

// Quarantines counts the family's quarantined threads.
func (f *Family) Quarantines() (n int) {
	for _, t := range f.Threads {
		if t.quarantined() {
			n++
		}
	}
	return n
}

// causeOf places the run that starts with a message.
func (f *Family) causeOf(t *Thread, m contracts.Message) Cause {
	switch {
	case m.Traceparent != "":
		return Cause{Traceparent: m.Traceparent, Command: m.ID}
	case len(m.Results) > 0:
		return f.thread(m.Results[0]).Spawn
	case m.Origin == contracts.OriginAgent:
		return t.Spawn
	}
	return Cause{}
}
