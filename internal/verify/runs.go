package verify

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// thread is the root, or a child.
type thread struct {
	name     string
	kind     contracts.ChildKind
	parent   *thread
	children []*thread

	// settings are known only of the root. chosen has the approvals that its senders have asked for.
	settings contracts.Settings
	chosen   map[contracts.Approvals]bool

	files *workspace
	// node is where it last ran, until it leaves.
	node string

	// run is nil between runs. Personal says whether a person started the latest.
	run      *run
	latest   string
	personal bool
	// parked is set from the start of a pause until a run completes. Answers may be kept for it.
	parked bool
	limit  limitWait
	// env is nil once it is released.
	env *environment
	// stops counts the unsettled Stops that cover the thread.
	stops int
	open  []*request

	held   bool
	queued int
	// ahead has the queued messages that may pass the hold.
	ahead map[string]bool
	// urgent is the latest that was lined up to interrupt whatever the thread does.
	urgent string

	// atWork is set while a child works for its parent.
	atWork bool
	// forPerson is set if that work came of a person's run on the parent.
	forPerson bool
	// result is set while that of a task has yet to reach its parent.
	result bool
	// A native child does its work in the environment host.
	work
	host *environment
}

func (t *thread) quarantined() bool { return t.env != nil && t.env.lost }

func (j *Journal) createChild(e *contracts.Event, data *contracts.ChildCreated) {
	parent := j.byName[data.Parent]
	if j.byName[e.Child] != nil || parent == nil {
		j.fault(intact, e, "needs a new name and a parent that exists")
		return
	}
	t := &thread{name: e.Child, kind: data.Kind, parent: parent, ahead: map[string]bool{}}
	j.threads, j.byName[t.name], parent.children = append(j.threads, t), t, append(parent.children, t)
	files := parent.files
	if data.Checkout {
		files = &workspace{checkpoint: files.checkpoint}
	}
	files.join(t)
	if t.kind == contracts.ChildNative {
		for above := parent; above != nil && t.host == nil; above = above.parent {
			if above.env != nil && above.env.epoch == data.Epoch {
				t.host = above.env
				t.host.natives = append(t.host.natives, t)
			}
		}
	}
	j.admit(e, t)
}

// admit sets a child to work. A subagent may show itself during a teardown, as it
// dies with its host. A task would outlive the Stop.
func (j *Journal) admit(e *contracts.Event, t *thread) {
	t.atWork = true
	t.forPerson = t.parent.personal && (t.kind != contracts.ChildNative || t.host == t.parent.env)
	switch env := t.parent.env; t.kind {
	case contracts.ChildNative:
		if t.host == nil || t.host.lost || t.host.released {
			j.fault(stoppedMeansStopped, e, "comes from a stale epoch")
		}
	case contracts.ChildDelegated:
		if t.parent.stops > 0 || env == nil || env.stopped || env.lost {
			j.fault(stoppedMeansStopped, e, "admits a task after its parent was stopped")
		}
	}
}

func (j *Journal) enterChild(e *contracts.Event, t *thread) {
	switch e.Data.(type) {
	case *contracts.ChildResumed:
		if t.atWork || t.parent == nil {
			j.fault(runEndsOnce, e, "resumes a child that has not ended")
			return
		}
		j.admit(e, t)
	case *contracts.ChildEnded:
		j.endChild(e, t)
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		j.moveResults(e, t.parent, []string{t.name}, true)
	}
}

// endChild lets nothing of a child go on, but what a person started on it.
func (j *Journal) endChild(e *contracts.Event, t *thread) {
	if !t.atWork {
		j.fault(runEndsOnce, e, "ends a child that is not at work")
		return
	}
	t.atWork = false
	j.closeCalls(e, &t.work)
	forParent := t.kind == contracts.ChildDelegated && !t.personal
	if forParent && t.run != nil {
		j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
	}
	for _, q := range t.open {
		if forParent || q.native() {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
	if t.kind == contracts.ChildDelegated {
		j.moveResults(e, t.parent, []string{t.name}, false)
	}
}

// moveResults notes that the results of tasks were taken, or wait to be.
func (j *Journal) moveResults(e *contracts.Event, parent *thread, tasks []string, taken bool) {
	for _, name := range tasks {
		switch task := j.byName[name]; {
		case task == nil || task.parent != parent:
			j.fault(deliveredOnce, e, "has the result of %q, which is another's task", name)
		case taken && !task.result:
			j.fault(deliveredOnce, e, "takes a result of %s, which has none waiting", name)
		case !taken && task.result:
			j.fault(deliveredOnce, e, "overwrites the waiting result of %s", name)
		default:
			task.result = !taken
		}
	}
}

// place is where a message is.
type place string

const (
	queued    place = "queued"
	delivered place = "delivered"
	removed   place = "removed"
)

type message struct {
	thread *thread
	place  place
	// personal is set if a person sent it.
	personal bool
	// goesOn is set if it carries on with the run before, and refused if the agent lacks what it chose.
	goesOn, unprompted, refused bool
	// run is the one that it was delivered to.
	run string
}

func (j *Journal) enterMessage(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		j.queue(e, t, data)
	case *contracts.MessageDelivered:
		j.deliver(e, t, data)
	case *contracts.MessageReturned:
		if m := j.move(e, t, data.ID, delivered, queued); m != nil && (t.run == nil || t.run.id != m.run) {
			j.fault(deliveredOnce, e, "takes %q back after the end of run %s", data.ID, m.run)
		}
		t.setLane(data.ID, data.Lane)
		j.moveResults(e, t, data.Results, false)
	case *contracts.MessageEdited:
		j.find(e, t, data.ID, queued)
	case *contracts.MessageMoved:
		j.find(e, t, data.ID, queued)
		t.setLane(data.ID, data.Lane)
		if data.Lane != "" {
			j.requireWayIn(e, t)
		}
	case *contracts.MessageRemoved:
		m := j.move(e, t, data.ID, queued, removed)
		if !j.commanded && !isOwn(data.ID) && (m == nil || !m.refused) {
			j.fault(deliveredOnce, e, "loses %q, which no command removed", data.ID)
		}
	case *contracts.QueueHeld:
		t.held = true
		// An agent that has begun a turn is at it, whatever the queue does.
		maps.DeleteFunc(t.ahead, func(id string, _ bool) bool {
			return j.messages[id] == nil || !j.messages[id].unprompted
		})
	case *contracts.QueueResumed:
		t.held = false
		if !j.commanded {
			j.fault(stoppedMeansStopped, e, "releases the hold without a command")
		}
	}
}

func (j *Journal) queue(e *contracts.Event, t *thread, data *contracts.MessageQueued) {
	if earlier := j.messages[data.ID]; earlier != nil {
		j.fault(deliveredOnce, e, "repeats %q, which is %s", data.ID, earlier.place)
		return
	}
	m := &message{
		thread: t, place: queued, personal: data.Origin == contracts.OriginUser,
		goesOn: data.Unprompted || data.Continues != "", unprompted: data.Unprompted,
	}
	j.messages[data.ID] = m
	t.queued++
	t.setLane(data.ID, data.Lane)
	if m.goesOn { // A hold that the run before has passed does not keep it back.
		return
	}
	if data.Lane != "" {
		j.requireWayIn(e, t)
	}
	if t.held && !m.personal {
		j.atCommitEnd(func() {
			// What fell due can share a commit with the command that releases the hold.
			if (!t.held || data.Lane != "") && (!j.commanded || !strings.HasPrefix(data.ID, "belay:")) {
				j.fault(stoppedMeansStopped, e, "takes %q past the hold, though no user sent it", data.ID)
			}
		})
	}
}

func (j *Journal) deliver(e *contracts.Event, t *thread, data *contracts.MessageDelivered) {
	r := j.prompt(e, t)
	switch {
	case r == nil:
	case data.Steer && t.held && !t.ahead[data.ID]:
		j.fault(stoppedMeansStopped, e, "steers with %q past the hold", data.ID)
	case !data.Steer && data.ID != r.message:
		j.fault(deliveredOnce, e, "gives %q to run %s, which is not for it", data.ID, r.id)
	}
	if m := j.move(e, t, data.ID, queued, delivered); m != nil {
		m.run = e.Run
	}
	j.moveResults(e, t, data.Results, true)
}

// move returns the message, or nil if it was not where the event needs it.
func (j *Journal) move(e *contracts.Event, t *thread, id string, from, to place) *message {
	m := j.find(e, t, id, from)
	if m == nil {
		return nil
	}
	m.place = to
	if to == queued {
		t.queued++
	} else {
		t.queued--
		delete(t.ahead, id)
	}
	return m
}

func (j *Journal) find(e *contracts.Event, t *thread, id string, at place) *message {
	switch m := j.messages[id]; {
	case m == nil || m.thread != t:
		j.fault(deliveredOnce, e, "names %q, which was never queued there", id)
	case m.place != at:
		j.fault(deliveredOnce, e, "names %q, which is already %s", id, m.place)
	default:
		return m
	}
	return nil
}

func (t *thread) setLane(id string, lane contracts.Lane) {
	if lane == "" {
		delete(t.ahead, id)
	} else {
		t.ahead[id] = true
	}
	if lane == contracts.LaneSteer || lane == contracts.LaneRestart {
		t.urgent = id
	}
}

type run struct {
	id string
	// message is empty for a continuation.
	message string
	// env is nil until a node has claimed the run.
	env *environment
	// prompted is set once the agent has been given its input.
	prompted bool
	// stopped is set once a Stop covers it.
	stopped bool
	work
}

func (j *Journal) enterRun(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		j.dispatch(e, t, data)
	case *contracts.RunStarted:
		j.requireWayIn(e, t)
		switch r := j.current(e, t); {
		case r == nil:
		case r.env != nil:
			j.fault(deliveredOnce, e, "starts run %s a second time", r.id)
		default:
			r.env = j.occupy(e, t, data)
		}
	case *contracts.RunContinued:
		j.prompt(e, t)
	case *contracts.RunEnded:
		if r := j.current(e, t); r != nil {
			j.endRun(e, t, r, data)
			t.parked = t.parked && data.Outcome != contracts.RunCompleted
		}
	}
}

func (j *Journal) dispatch(e *contracts.Event, t *thread, data *contracts.RunDispatched) {
	j.requireWayIn(e, t)
	if j.runs[e.Run] {
		j.fault(runEndsOnce, e, "uses the id %s again", e.Run)
	}
	if t.run != nil {
		j.fault(runEndsOnce, e, "comes before the end of run %s", t.run.id)
	}
	// A continuation goes through a hold, and is for whoever the paused run was for.
	if data.Message != "" {
		m := j.find(e, t, data.Message, queued)
		t.personal, t.parked = m != nil && (m.personal || m.goesOn && t.personal), false
		if t.limit.run != "" && !t.ahead[data.Message] {
			j.fault(deliveredOnce, e, "starts %q while the thread waits out a usage limit", data.Message)
		}
		if t.held && !t.ahead[data.Message] {
			j.fault(stoppedMeansStopped, e, "starts %q past the hold", data.Message)
		}
		delete(t.ahead, data.Message)
	}
	j.runs[e.Run] = true
	t.run, t.latest = &run{id: e.Run, message: data.Message}, e.Run
}

// prompt checks that the agent may be given input, and returns the run that gets it.
func (j *Journal) prompt(e *contracts.Event, t *thread) *run {
	j.requireWayIn(e, t)
	r := j.underWay(e, t)
	if r == nil {
		return nil
	}
	if r.env.closing != "" {
		j.fault(stoppedMeansStopped, e, "enters environment %d during its teardown", r.env.epoch)
	}
	r.prompted = true
	return r
}

func (j *Journal) endRun(e *contracts.Event, t *thread, r *run, end *contracts.RunEnded) {
	t.run = nil
	if m := j.messages[r.message]; m != nil {
		m.refused = end.Cause == contracts.CauseUnsupported
	}
	pausing := r.env != nil && r.env.pausing
	j.closeCalls(e, &r.work)
	for _, q := range t.open {
		if q.host {
			m := j.messages[r.message]
			unread := !r.prompted || m != nil && m.place == queued
			q.parked = end.Outcome == contracts.RunPaused && (q.work != nil || q.wanted == &r.work && unread)
			q.work = nil
		}
		if q.work != &r.work {
			continue
		}
		// Only a pause lets a request outlive the run that waits for it.
		q.work = nil
		if !pausing {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
	switch end.Outcome {
	case contracts.RunCompleted:
		if !r.prompted {
			j.fault(deliveredOnce, e, "completes run %s, whose agent was told nothing", r.id)
		}
	case contracts.RunPaused:
		if !pausing {
			j.fault(runEndsOnce, e, "is a pause without a teardown")
		} else if r.env.lost && slices.ContainsFunc(slices.Collect(maps.Values(r.calls)), (*call).lostAtWork) {
			j.fault(runEndsOnce, e, "is a pause, though a call was at work on the lost node")
		}
	case contracts.RunStopped:
		if !r.stopped {
			j.fault(stoppedMeansStopped, e, "stops run %s, which no Stop covers", r.id)
		}
	case contracts.RunFailed, contracts.RunAbandoned:
		if end.ResumesAt.IsZero() {
			j.requireHold(e, t)
		}
	default:
	}
}

// current returns the run that an event names, or nil if that is over.
func (j *Journal) current(e *contracts.Event, t *thread) *run {
	switch {
	case t.run != nil && t.run.id == e.Run:
		return t.run
	case j.runs[e.Run]:
		j.fault(runEndsOnce, e, "comes after the end of run %s", e.Run)
	default:
		j.fault(runEndsOnce, e, "names the run %q, which was never dispatched", e.Run)
	}
	return nil
}

// underWay is current for an event that needs a node to have claimed the run.
func (j *Journal) underWay(e *contracts.Event, t *thread) *run {
	r := j.current(e, t)
	if r != nil && r.env == nil {
		j.fault(runEndsOnce, e, "comes before the start of run %s", r.id)
		return nil
	}
	return r
}

func (j *Journal) requireHold(e *contracts.Event, t *thread) {
	j.atCommitEnd(func() {
		if !t.held {
			j.fault(stoppedMeansStopped, e, "does not hold the queue")
		}
	})
}

// limitWait is a thread's wait for a usage limit.
type limitWait struct {
	// run is the one that the limit ended. It is empty while the thread does not wait.
	run   string
	until time.Time
	// inARow counts the waits since a run last ended otherwise.
	inARow int
}

// enterTurn judges what Belay says of how a turn ended, and the turns that no one sent.
func (j *Journal) enterTurn(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.RunEnded:
		j.judgeEnd(e, t, data)
	case *contracts.MessageQueued:
		j.judgeOwnTurn(e, t, data.Message)
		byAgent := data.Origin == contracts.OriginAgent || data.Origin == contracts.OriginMCP
		if data.Choice != nil && t.parent == nil && !byAgent {
			t.chosen[data.Choice.Approvals] = true
		}
	case *contracts.RunDispatched:
		if m := j.messages[data.Message]; m != nil && !m.unprompted {
			t.limit.run = ""
		}
	case *contracts.QueueHeld, *contracts.QueueResumed:
		t.limit.run = ""
	case *contracts.ThreadCreated:
		t.settings = data.Settings(data.Plan)
		t.settings.Approvals = data.Approvals
	case *contracts.ThreadConfigured:
		j.judgeSettings(e, t, data)
	}
}

func (j *Journal) judgeSettings(e *contracts.Event, t *thread, data *contracts.ThreadConfigured) {
	before, next := t.settings, data.Settings
	t.settings = next
	if next.Approvals.AtMost(before.Approvals) != next.Approvals && !t.chosen[next.Approvals] {
		j.fault(noRequestStranded, e, "raises approvals to %s, which no sender has chosen", next.Approvals)
	}
	// An agent takes its settings when it starts, and only it can change them after that.
	// It knows nothing of approvals.
	onlyApprovals := next != before && next == before.With(&contracts.Choice{Approvals: next.Approvals})
	if data.Reason == "" && t.env != nil && !onlyApprovals {
		j.fault(deliveredOnce, e, "has settings that environment %d was not started with", t.env.epoch)
	}
}

func (j *Journal) judgeEnd(e *contracts.Event, t *thread, end *contracts.RunEnded) {
	switch end.StopReason {
	case "max_tokens", "max_turn_requests", "refusal", "cancelled":
		if end.Outcome == contracts.RunCompleted && j.format > 1 {
			j.fault(runEndsOnce, e, "calls a turn completed that ended with %s", end.StopReason)
		}
	}
	switch {
	case end.Outcome == contracts.RunPaused, t.limit.run != "":
	case end.ResumesAt.IsZero():
		t.limit = limitWait{}
	case t.limit.inARow >= contracts.MaxResumes:
		j.fault(deliveredOnce, e, "goes on after %d usage limits in a row", t.limit.inARow+1)
	default:
		t.limit = limitWait{run: e.Run, until: end.ResumesAt, inARow: t.limit.inARow + 1}
	}
}

func (j *Journal) judgeOwnTurn(e *contracts.Event, t *thread, m contracts.Message) {
	switch {
	case m.Unprompted && (t.env == nil || t.env.closing != "" || t.env.lost):
		j.fault(stoppedMeansStopped, e, "has a turn of an agent that is not in use")
	case m.Continues == "":
	case m.Continues != t.limit.run:
		j.fault(deliveredOnce, e, "goes on with run %s, which the thread does not wait for", m.Continues)
	case e.Time.Before(t.limit.until) && !j.commanded:
		j.fault(deliveredOnce, e, "goes on before the usage limit has ended")
	default:
		t.limit.run = ""
	}
}
