package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// The bounds of Outcomes. What falls outside them is found by a [Replay].
const (
	keptOpen    = 64
	keptQuiet   = 64
	keptStretch = 2 * contracts.MaxChildren
)

// Outcomes says when a message is finished, and how, and when all that it left going is over.
// It follows from the rest of the state as events are applied, and no rule depends on it.
//
// A message has an entry from when it first leaves its place in the queue, and a wake-up from
// when it is queued. Each time that the root begins something, it also gets an entry with no
// message, which owns all of the family's work. That one answers a client who joins in the middle.
type Outcomes struct {
	// Open are not yet quiet, and are oldest first. Quiet are in the order that they became so.
	Open  []Entry
	Quiet []*Entry
	// pinned is the query of a Replay, whose entry is kept whatever the bounds.
	pinned *contracts.OutcomeQuery
}

// Entry is the outcome of one message so far. Its slices are shared with earlier states, so
// they are replaced and never changed.
type Entry struct {
	contracts.Outcome
	// Began is the event that made the entry, and UnseenSeq the one that set Unseen.
	Began, UnseenSeq uint64
	// IsWakeup is set for a message that brings results, or stands for a turn of the agent's own.
	IsWakeup bool
	// Children and Wakeups are the ids of those that belong to the message.
	Children, Wakeups []string
	// Stopping is the id of the root's first Stop since its latest run was dispatched.
	Stopping string
}

// Hold is what last held or quarantined a thread.
type Hold struct {
	Seq uint64
	// Reason is set if a limit caused it.
	Reason string
}

// Replay returns the state of an empty journal, to which a family's commits are to be applied.
// Unlike the usual state, it never forgets the answer to q.
func Replay(ref contracts.Ref, q contracts.OutcomeQuery) *Family {
	f := New(ref)
	f.Outcomes.pinned = &q
	return f
}

// Outcome answers a query, unless the state does not know: the message was never sent, or it
// takes a [Replay] to find it.
func (f *Family) Outcome(q contracts.OutcomeQuery) (_ contracts.Outcome, known bool) {
	if !f.Exists() {
		return contracts.Outcome{}, false
	}
	q.At = min(cmp.Or(q.At, f.Seq), f.Seq)
	entry := f.Outcomes.answer(q)
	switch {
	case entry != nil:
	case q.Message != "":
		entry = f.entryInQueue(q.Message)
	case q.At == f.Seq || f.Outcomes.pinned != nil:
		entry = &Entry{Outcome: contracts.Outcome{QuietSeq: q.At}}
		entry.FinishedSeq = q.At
	}
	if entry == nil {
		return contracts.Outcome{}, false
	}
	outcome := entry.Outcome
	if q.Message == "" {
		outcome = entry.since(q.At)
	}
	outcome.Seq = f.Seq
	if outcome.QuietSeq == 0 {
		outcome.ResumesAt = f.thread(outcome.Child).ResumesAt
	}
	return outcome, true
}

// answer returns the latest entry that q is about, or nil.
func (o *Outcomes) answer(q contracts.OutcomeQuery) (latest *Entry) {
	consider := func(r *Entry) {
		if r.answers(q) && (latest == nil || r.Began > latest.Began) {
			latest = r
		}
	}
	for i := range o.Open {
		consider(&o.Open[i])
	}
	for _, r := range o.Quiet {
		consider(r)
	}
	return latest
}

func (r *Entry) answers(q contracts.OutcomeQuery) bool {
	underWay := r.Began <= q.At && (r.QuietSeq == 0 || r.QuietSeq > q.At)
	return r.Message == q.Message && (q.Message != "" || underWay)
}

// since leaves out what was over when a client joined, at the event seq.
func (r *Entry) since(seq uint64) contracts.Outcome {
	outcome := r.Outcome
	if r.FinishedSeq != 0 && r.FinishedSeq <= seq {
		outcome.Progress = contracts.Progress{Stage: contracts.StageIdle, FinishedSeq: seq}
	}
	if r.LastWakeup != nil && r.LastWakeup.FinishedSeq <= seq {
		outcome.LastWakeup = nil
	}
	if r.UnseenSeq <= seq {
		outcome.Unseen, outcome.UnseenAfter = nil, ""
	}
	return outcome
}

// entryInQueue makes an entry for a message that has only waited so far, or returns nil.
func (f *Family) entryInQueue(id string) *Entry {
	for _, t := range f.Threads {
		if t.queued(id) != nil {
			r := newEntry(t, id, 0)
			f.judgeBlocked(&r, t.LastHold.Seq)
			return &r
		}
	}
	return nil
}

func newEntry(t *Thread, message string, began uint64) Entry {
	progress := contracts.Progress{Message: message, Child: t.Child, Stage: contracts.StageQueued}
	return Entry{Outcome: contracts.Outcome{Progress: progress}, Began: began}
}

// trackBackground comes before an event is applied, as it needs the environment that the event
// replaces. A command belongs to the messages in whose run it was first listed.
func (f *Family) trackBackground(e contracts.Event) {
	if e.Child != "" {
		return
	}
	for i := range f.Outcomes.Open {
		r, env := &f.Outcomes.Open[i], f.Threads[0].Env
		switch data := e.Data.(type) {
		case *contracts.AgentBackground:
			r.Background = r.ownAmong(data.Commands, env.Background)
		case *contracts.EnvironmentReleased, *contracts.ThreadQuarantined:
			if len(r.Background) > 0 {
				r.Background, r.Unseen, r.UnseenAfter, r.UnseenSeq = nil, r.Background, env.Closing, e.Seq
			}
		default:
			return
		}
	}
}

// ownAmong picks r's commands from the agent's new list. Commands have no ids, so of two with the
// same text r's counts as the last to end: a needless wait is better than a false success.
func (r *Entry) ownAmong(listed, before []string) (own []string) {
	ours, all := map[string]int{}, map[string]int{}
	for _, command := range r.Background {
		ours[command]++
	}
	for _, command := range before {
		all[command]++
	}
	for _, command := range listed {
		isNew := all[command] <= 0
		if ours[command] > 0 || isNew && (r.Message == "" || r.atWork("")) {
			own = append(own, command)
		}
		ours[command]--
		all[command]--
	}
	return own
}

// trackOutcomes comes after an event is applied, so that it reads what the event has caused.
func (f *Family) trackOutcomes(e contracts.Event) {
	if !e.MovesOutcomes() {
		return
	}
	t := f.thread(e.Child)
	t.noteHold(e)
	f.enterMessage(t, e)

	open := f.Outcomes.Open
	var wakeups []*Entry
	for i := range open {
		if r := &open[i]; r.FinishedSeq == 0 {
			f.moveOn(r, e)
			f.judgeBlocked(r, e.Seq)
			if r.IsWakeup {
				wakeups = append(wakeups, r)
			}
		}
	}
	awaited := f.awaitedByAll(wakeups)
	for i := range open {
		r := &open[i]
		f.attribute(r, t, e, wakeups)
		r.noteStop(e)
		r.judgeQuiet(awaited, wakeups, e.Seq)
	}
	f.enterRoot(awaited, wakeups, e.Seq)
	f.Outcomes.retire()
	f.forgetOutcomes()
}

func (t *Thread) noteHold(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.StopRequested: // Its hold follows, with no reason of its own.
		if !data.Stale && (data.Reason != "" || !t.closing()) {
			t.LastHold.Reason = data.Reason
		}
	case *contracts.QueueHeld:
		t.LastHold = Hold{Seq: e.Seq, Reason: cmp.Or(data.Reason, t.LastHold.Reason)}
	case *contracts.ThreadQuarantined:
		t.LastHold.Seq = e.Seq
	case *contracts.QueueResumed:
		t.LastHold.Reason = ""
	}
}

// enterMessage makes the entry for the message that an event is about, if it now needs one.
func (f *Family) enterMessage(t *Thread, e contracts.Event) {
	var m contracts.Message
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		if isWakeup(data.Message) {
			m = data.Message
		}
	case *contracts.RunDispatched:
		if q := t.queued(data.Message); q != nil {
			m = q.Message
		}
	case *contracts.MessageDelivered:
		m = data.Message
	case *contracts.MessageRemoved:
		m = data.Message
	}
	o, r := &f.Outcomes, newEntry(t, m.ID, e.Seq)
	// What agents say to their tasks would crowd out what people wait for.
	betweenAgents := t.Child != "" && m.Origin == contracts.OriginAgent && strings.HasPrefix(m.ID, contracts.OwnPrefix)
	if m.ID != "" && (!betweenAgents || o.pins(&r)) && o.answer(contracts.OutcomeQuery{Message: m.ID}) == nil {
		r.IsWakeup = t.Child == "" && isWakeup(m)
		o.Open = append(o.Open, r)
	}
}

func isWakeup(m contracts.Message) bool { return len(m.Results) > 0 || m.Unprompted }

// enterRoot makes an entry with no message, if the family does something that none covers.
func (f *Family) enterRoot(awaited contracts.Awaited, wakeups []*Entry, seq uint64) {
	root, lingering := f.Threads[0], false
	for i := range f.Outcomes.Open {
		r := &f.Outcomes.Open[i]
		if r.Message == "" && r.FinishedSeq == 0 && r.Stage != contracts.StageQueued {
			return
		}
		lingering = lingering || r.Message == "" && r.QuietSeq == 0
	}
	r := newEntry(root, "", seq)
	switch {
	case root.Run != nil:
		r.run(root.Run.ID)
		r.setAtWork("", true, seq)
	case root.resting():
		r.Stage, r.Run, r.Cause = contracts.StageLimited, root.Interrupted, contracts.CauseUsageLimit
	case f.paused(root):
		r.Stage, r.Run = contracts.StagePaused, root.LastRun
	case !lingering && (awaited != "" || root.expectsWaking()):
		r.Stage, r.FinishedSeq = contracts.StageIdle, seq
	default:
		return
	}
	if root.expectsWaking() {
		r.Background = root.Env.Background
	}
	f.judgeBlocked(&r, seq)
	r.judgeQuiet(awaited, wakeups, seq)
	f.Outcomes.Open = append(f.Outcomes.Open, r)
}

// moveOn takes an unfinished message to the stage that an event leaves it in.
func (f *Family) moveOn(r *Entry, e contracts.Event) {
	t := f.thread(r.Child)
	if e.Child == r.Child {
		f.takeStep(r, t, e)
	}
	// A wait can also end with no run to follow it.
	switch {
	case r.Stage == contracts.StageLimited && !t.resting() && f.stopping(t):
		r.finish(t, contracts.RunEnded{Outcome: contracts.RunStopped}, e.Seq)
	case r.Stage == contracts.StageLimited && !t.resting():
		r.finish(t, contracts.RunEnded{Outcome: contracts.RunFailed, Cause: r.Cause, Error: r.Error}, e.Seq)
		r.Overtaken = true
	// A pause that is given up lasts until its Stop has settled, or the message that replaces it starts.
	case r.Stage == contracts.StagePaused && !f.paused(t) && !f.stopping(t) && t.linedUp() == nil && !t.startsOver():
		r.finish(t, contracts.RunEnded{Outcome: contracts.RunStopped}, e.Seq)
	}
}

// takeStep is the part of moveOn for the events of the message's own thread.
func (f *Family) takeStep(r *Entry, t *Thread, e contracts.Event) {
	carries := func(message string) bool { return message != "" && message == r.Carrier() }
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		if r.Stage == contracts.StageLimited && data.Continues != "" {
			r.Stage, r.Continuation = contracts.StageQueued, data.ID
		}
	case *contracts.RunDispatched:
		switch paused := r.Stage == contracts.StagePaused; {
		case carries(data.Message), paused && (f.paused(t) || t.startsOver() && t.starts(t.Unstarted)):
			r.run(e.Run)
		case paused:
			r.finish(t, contracts.RunEnded{Outcome: contracts.RunRestarted}, e.Seq)
		}
	case *contracts.MessageDelivered:
		if carries(data.ID) {
			r.run(e.Run)
		}
	case *contracts.MessageRemoved:
		switch {
		case !carries(data.ID):
		case r.Continuation != "" && f.stopping(t):
			r.finish(t, contracts.RunEnded{Outcome: contracts.RunStopped}, e.Seq)
		default:
			r.finish(t, contracts.RunEnded{}, e.Seq)
			r.Stage = contracts.StageRemoved
		}
	case *contracts.RunEnded:
		if r.Stage == contracts.StageRunning {
			f.endOfRun(r, t, data, e.Seq)
		}
	}
}

func (f *Family) endOfRun(r *Entry, t *Thread, end *contracts.RunEnded, seq uint64) {
	unread, limited := t.queued(r.Carrier()) != nil, !end.ResumesAt.IsZero()
	completed, paused := end.Outcome == contracts.RunCompleted, end.Outcome == contracts.RunPaused
	switch {
	case unread && (completed || paused || limited || end.Outcome == contracts.RunRestarted):
		r.Stage = contracts.StageQueued // No hold follows, so a later run gets it.
	case limited && t.Interrupted == r.Run: // Otherwise an earlier run began the wait, and gets the continuation.
		r.Stage, r.Cause, r.Error = contracts.StageLimited, end.Cause, end.Error
	case paused, completed && f.paused(t):
		r.Stage = contracts.StagePaused
	default:
		r.finish(t, *end, seq)
		r.Unread = unread
	}
}

func (r *Entry) run(id string) { r.Stage, r.Run, r.Cause, r.Error = contracts.StageRunning, id, "", "" }

func (r *Entry) finish(t *Thread, end contracts.RunEnded, seq uint64) {
	r.Stage, r.FinishedSeq, r.Blocked, r.BlockedSeq, r.Reason = contracts.StageFinished, seq, "", 0, ""
	r.Result, r.Cause, r.Error = end.Outcome, end.Cause, end.Error
	if end.Outcome == contracts.RunStopped {
		r.Reason = t.LastHold.Reason
	}
}

// stopping reports whether a Stop that covers t has yet to settle, even if it is decided.
func (f *Family) stopping(t *Thread) bool {
	return slices.ContainsFunc(f.Stops, func(s Stop) bool { return slices.Contains(s.Threads, t.Child) })
}

// judgeBlocked notes whether an unfinished message needs a person, and since when.
func (f *Family) judgeBlocked(r *Entry, seq uint64) {
	if r.FinishedSeq != 0 {
		return
	}
	t, was := f.thread(r.Child), r.Blocked
	r.Blocked, r.Reason = "", ""
	switch {
	case r.Stage == contracts.StageLimited: // The node may well be back before the limit is over.
	case t.quarantined():
		r.Blocked = contracts.BlockQuarantined
	case t.Held && r.Stage != contracts.StageRunning && f.holdKeeps(t, t.queued(r.Carrier())):
		r.Blocked, r.Reason = contracts.BlockHeld, t.LastHold.Reason
	}
	if r.Blocked == "" {
		r.BlockedSeq = 0
	} else if was == "" {
		r.BlockedSeq = seq
	}
}

// holdKeeps reports whether t's hold keeps back a queued message or, if q is nil, a continuation.
func (f *Family) holdKeeps(t *Thread, q *Queued) bool {
	if q != nil && q.Lane == "" && !q.Unprompted {
		return true
	}
	// Whatever else passes a hold still waits for a pause, whose answers the hold may keep back.
	asks := slices.ContainsFunc(f.Requests, func(r Request) bool { return r.of(t) })
	return t.Run == nil && f.paused(t) && !asks && !t.continuable() && t.linedUp() == nil
}

// attribute notes what an event of t adds to a message's work. A child, a request or
// a command belongs to the run in which it began, and a wake-up to what caused it.
func (f *Family) attribute(r *Entry, t *Thread, e contracts.Event, wakeups []*Entry) {
	switch data := e.Data.(type) {
	case *contracts.ChildCreated, *contracts.ChildResumed:
		r.Children = without(r.Children, t.Child)
		if r.atWork(t.Parent) {
			r.Children = append(r.Children, t.Child)
		}
		r.setAtWork(t.Child, r.hasRun(t, wakeups), e.Seq)
	case *contracts.RunDispatched, *contracts.MessageDelivered, *contracts.MessageReturned:
		r.setAtWork(t.Child, r.hasRun(t, wakeups), e.Seq)
	case *contracts.MessageQueued:
		f.claimWakeup(r, t, data.Message)
	case *contracts.MessageEdited:
		f.claimWakeup(r, t, data.Message)
	}
}

// hasRun reports whether t's latest run is part of r's work. One that a person starts on a child is not.
func (r *Entry) hasRun(t *Thread, wakeups []*Entry) bool {
	if t.Child != r.Child {
		return !t.Personal && slices.Contains(r.Children, t.Child)
	}
	isIn := func(m *Entry) bool {
		declined := t.queued(m.Carrier()) != nil && !t.starts(m.Carrier())
		return m.Stage == contracts.StageRunning && !declined
	}
	return isIn(r) || slices.ContainsFunc(wakeups, func(w *Entry) bool { return r.owns(w) && isIn(w) })
}

// claimWakeup makes m r's own, if it wakes the root to something of r's. An agent does not say
// why it begins a turn, so that is another's only if r has left nothing to explain it.
func (f *Family) claimWakeup(r *Entry, t *Thread, m contracts.Message) {
	if t.Child != "" || slices.Contains(r.Wakeups, m.ID) {
		return
	}
	explains := slices.ContainsFunc(m.Results, func(task string) bool { return slices.Contains(r.Children, task) })
	if m.Unprompted {
		isSubagent := func(id string) bool { return f.thread(id).native() && f.thread(id).Parent == "" }
		onlyCause := r.atWork("") && !t.expectsWaking()
		explains = len(r.Background) > 0 || slices.ContainsFunc(r.Children, isSubagent) || onlyCause
	}
	if explains {
		r.Wakeups = append(slices.Clip(r.Wakeups), m.ID)
	}
}

func (r *Entry) owns(wakeup *Entry) bool {
	return r.Message == "" || slices.Contains(r.Wakeups, wakeup.Message)
}

// atWork reports whether what a thread does now is part of r's work.
func (r *Entry) atWork(child string) bool { return r.openStretch(child) >= 0 }

func (r *Entry) openStretch(child string) int {
	return slices.IndexFunc(r.Work, func(s contracts.Stretch) bool { return s.Child == child && s.Before == 0 })
}

func (r *Entry) setAtWork(child string, atWork bool, seq uint64) {
	switch i := r.openStretch(child); {
	case atWork && i < 0:
		r.Work = append(slices.Clip(r.Work), contracts.Stretch{Child: child, From: seq})
	case !atWork && i >= 0:
		r.Work = slices.Clone(r.Work)
		r.Work[i].Before = seq
	}
	if len(r.Work) > keptStretch { // Each thread has one open stretch at most, so there is a closed one.
		oldest := slices.IndexFunc(r.Work, func(s contracts.Stretch) bool { return s.Before != 0 })
		r.Work = slices.Delete(r.Work, oldest, oldest+1)
	}
}

// noteStop follows the root's Stop. A run after it is a new beginning.
func (r *Entry) noteStop(e contracts.Event) {
	if e.Child != "" || r.Child != "" {
		return
	}
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		r.Stopping, r.StopReason, r.Stop, r.LastWakeup = "", "", nil, nil
	case *contracts.StopRequested:
		if r.Stopping == "" && !data.Stale {
			r.Stopping, r.StopReason = data.Stop, data.Reason
		}
	case *contracts.StopSettled:
		if data.Stop == r.Stopping {
			r.Stop = data
		}
	}
}

// awaitedByAll returns the work of the family that keeps every message to the root from being
// quiet, whichever it belongs to. A wake-up that is blocked does not count, and nor do its results.
func (f *Family) awaitedByAll(wakeups []*Entry) contracts.Awaited {
	root := f.Threads[0]
	goesOn := func(w *Entry) bool { return w.FinishedSeq == 0 && w.Blocked == "" }
	lacksWakeup := func(c *Thread) bool {
		brings := func(q Queued) bool { return slices.Contains(q.Results, c.Child) }
		return c.Due && c.Parent == "" && !slices.ContainsFunc(root.Queue, brings)
	}
	switch {
	case slices.ContainsFunc(f.Threads, func(c *Thread) bool { return c.Live }):
		return contracts.AwaitsChildren
	case slices.ContainsFunc(wakeups, goesOn), slices.ContainsFunc(f.Threads, lacksWakeup):
		return contracts.AwaitsWakeup
	}
	return ""
}

// judgeQuiet notes what is left of a finished message's work, or that nothing is.
func (r *Entry) judgeQuiet(awaited contracts.Awaited, wakeups []*Entry, seq uint64) {
	var blocked *contracts.Progress
	for _, w := range wakeups {
		switch {
		case !r.owns(w):
		case w.Blocked != "":
			blocked = cmp.Or(blocked, new(w.Progress))
		case w.Stage == contracts.StageFinished:
			r.LastWakeup = new(w.Progress)
		}
		if w.FinishedSeq != 0 {
			r.Wakeups = without(r.Wakeups, w.Message)
		}
	}
	if r.FinishedSeq == 0 {
		return
	}
	blockedSince := cmp.Or(r.BlockedSeq, seq)
	r.Awaits, r.BlockedWakeup, r.BlockedSeq = "", nil, 0
	// After a restart, what goes on is the later message's.
	leavesNothing := r.Child != "" || r.Stage == contracts.StageRemoved || r.Result == contracts.RunRestarted
	switch {
	case leavesNothing, r.Stop != nil:
		r.QuietSeq = seq
	case r.Stopping != "":
		r.Awaits = contracts.AwaitsStop
	case awaited != "":
		r.Awaits = awaited
	case len(r.Background) > 0:
		r.Awaits = contracts.AwaitsBackground
	case blocked != nil:
		r.Awaits, r.BlockedWakeup, r.BlockedSeq = contracts.AwaitsWakeup, blocked, blockedSince
	default:
		r.QuietSeq = seq
	}
}

// retire moves the entries that have become quiet.
func (o *Outcomes) retire() {
	isQuiet := func(r Entry) bool { return r.QuietSeq != 0 }
	for i := range o.Open {
		if !isQuiet(o.Open[i]) {
			continue
		}
		r := o.Open[i]
		r.Children, r.Wakeups, r.Background, r.Work = nil, nil, nil, slices.Clone(r.Work)
		for i := range r.Work {
			r.Work[i].Before = cmp.Or(r.Work[i].Before, r.QuietSeq+1)
		}
		o.Quiet = append(slices.Clip(o.Quiet), &r)
	}
	o.Open = slices.DeleteFunc(o.Open, isQuiet)
}

// forgetOutcomes drops the oldest entries past the bounds.
func (f *Family) forgetOutcomes() {
	o := &f.Outcomes
	mayGo := func(r *Entry) bool {
		// A message that finished unread can run again, and must not get a second outcome then.
		t := f.thread(r.Child)
		mayRun := r.Unread && (t.Run != nil || t.queued(r.Message) != nil)
		return !mayRun && !o.pins(r)
	}
	// Those with no message go first, as a server in the background keeps one open for every later run.
	o.Open = trim(o.Open, keptOpen, func(r Entry) bool { return r.Message == "" && r.FinishedSeq != 0 && mayGo(&r) })
	// Other answers depend on an unfinished wake-up.
	o.Open = trim(o.Open, keptOpen, func(r Entry) bool {
		return r.Message != "" && (!r.IsWakeup || r.FinishedSeq != 0) && mayGo(&r)
	})
	o.Quiet = trim(o.Quiet, keptQuiet, mayGo)
}

// trim returns items without the first of those that may go, so that size are left.
func trim[T any](items []T, size int, mayGo func(T) bool) []T {
	extra := len(items) - size
	if extra <= 0 {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		goes := extra > 0 && mayGo(item)
		if goes {
			extra--
		}
		return goes
	})
}

func (o *Outcomes) pins(r *Entry) bool { return o.pinned != nil && r.answers(*o.pinned) }

// without returns a copy of ids that lacks one.
func without(ids []string, id string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(other string) bool { return other == id })
}
