package verify

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// The guarantees, by their numbers in the docs.
const (
	// intact is what all six rest on: a journal that is whole and can be read.
	intact = iota
	stoppedMeansStopped
	deliveredOnce
	runEndsOnce
	noRequestStranded
	sameReceipt
	workNeverLost
)

// Violation is one way in which a family breaks a guarantee.
type Violation struct {
	// Guarantee is 1 to 6, or 0 if the journal itself is damaged.
	Guarantee int           `json:"guarantee"`
	Ref       contracts.Ref `json:"ref"`
	// Seq is the event at fault, or else the last one before the fault.
	Seq uint64 `json:"seq"`
	// Detail may quote ids that a user or an agent chose.
	Detail string `json:"detail"`
}

func (v Violation) String() string {
	broken := "guarantee " + strconv.Itoa(v.Guarantee)
	if v.Guarantee == intact {
		broken = "damaged journal"
	}
	return fmt.Sprintf("%s, event %d, %s: %s", v.Ref, v.Seq, broken, v.Detail)
}

// Journal follows one family. It keeps the ids that were used, and no text.
type Journal struct {
	ref contracts.Ref
	seq uint64
	// epochs is the highest so far.
	epochs                      uint64
	archived, deleting, deleted bool

	// threads has the root first, and then the children as they were created.
	threads  []*thread
	byName   map[string]*thread
	runs     map[string]bool
	messages map[string]*message
	requests map[string]*request
	stops    map[string]*stop
	receipts map[string]contracts.Receipt
	rewinds  rewinds
	// redacting is a redaction that is pending.
	redacting *contracts.Redaction

	// commits counts those so far, and format is that of the one which is judged.
	commits, format int
	// commanded is set while the commit of an accepted command is judged.
	commanded bool
	// tellsOfLoss is set while a commit is judged that says that others were lost.
	tellsOfLoss bool
	// closing has the checks that wait for the end of the commit, because the
	// order of the events within one decision is not promised.
	closing []func()
	found   []Violation
}

// NewJournal returns a Journal that expects the family's first commit.
func NewJournal(ref contracts.Ref) *Journal {
	root := &thread{ahead: map[string]bool{}, chosen: map[contracts.Approvals]bool{}}
	new(workspace).join(root)
	return &Journal{
		ref: ref, threads: []*thread{root}, byName: map[string]*thread{"": root}, runs: map[string]bool{},
		messages: map[string]*message{}, requests: map[string]*request{}, stops: map[string]*stop{},
		receipts: map[string]contracts.Receipt{},
		rewinds:  rewinds{used: map[string]bool{}, ends: map[string]point{}, undos: map[string]point{}},
	}
}

// Add judges the next commit. Its cost does not grow with the journal's length.
// After a violation the Journal goes on as best it can, so later ones may be
// mere consequences.
func (j *Journal) Add(c contracts.Commit) []Violation {
	j.found, j.closing = nil, j.closing[:0]
	j.commits, j.format = j.commits+1, c.Version
	j.commanded = c.Receipt != nil && c.Receipt.Status == contracts.Accepted
	j.tellsOfLoss = slices.ContainsFunc(c.Events, contracts.Event.TellsOfLoss)
	switch {
	case j.deleted:
		if len(c.Events) > 0 || c.Receipt != nil { // The audit and the spend follow it, in commits with neither.
			j.flag(intact, "a commit follows the tombstone")
		}
		return j.found
	case j.skipsToTombstone(c):
		j.seq = c.Events[len(c.Events)-1].Seq
		j.markDeleted()
	default:
		for i := range c.Events {
			j.enter(&c.Events[i])
		}
	}
	if c.Seq != j.seq {
		j.flag(intact, "a commit says that it ends at event %d", c.Seq)
	}
	for _, check := range j.closing {
		check()
	}
	j.judgeReceipt(c)
	j.judgeStopCommit(c)
	return j.found
}

func (j *Journal) enter(e *contracts.Event) {
	if e.Seq != j.seq+1 {
		j.fault(intact, e, "follows event %d", j.seq)
	}
	j.seq = e.Seq
	if j.deleted {
		j.fault(intact, e, "follows the tombstone")
		return
	}
	if _, unknown := e.Data.(*contracts.Unknown); unknown {
		return
	}
	if _, creates := e.Data.(*contracts.ThreadCreated); creates != (e.Seq == 1) {
		j.fault(intact, e, "is out of place: a journal starts with its one thread.created")
	}
	if created, ok := e.Data.(*contracts.ChildCreated); ok {
		j.createChild(e, created)
		return
	}
	t := j.byName[e.Child]
	if t == nil {
		if e.Type != "command.refused" {
			j.fault(intact, e, "is about the child %q, which was never created", e.Child)
		}
		return
	}
	if e.TellsOfLoss() {
		return
	}
	j.admitStray(e, t)
	j.enterMessage(e, t)
	j.enterRun(e, t)
	j.enterTurn(e, t)
	j.enterOutput(e, t)
	j.enterRequest(e, t)
	j.enterEnvironment(e, t)
	j.enterChild(e, t)
	j.enterStop(e, t)
	j.enterWork(e, t)
	j.enterWorkspace(e, t)
	j.enterRewind(e, t)
	j.enterRedaction(e)
	j.enterLifecycle(e)
	j.enterSleep(e)
}

// atCommitEnd puts a check off until the commit's other events have been seen.
func (j *Journal) atCommitEnd(check func()) { j.closing = append(j.closing, check) }

// fault records a violation by an event. The format continues its type.
func (j *Journal) fault(guarantee int, e *contracts.Event, format string, args ...any) {
	subject := string(e.Type)
	if e.Child != "" {
		subject += " of " + e.Child
	}
	j.found = append(j.found, Violation{guarantee, j.ref, e.Seq, subject + " " + fmt.Sprintf(format, args...)})
}

// flag records a violation by a commit as a whole.
func (j *Journal) flag(guarantee int, format string, args ...any) {
	j.found = append(j.found, Violation{guarantee, j.ref, j.seq, fmt.Sprintf(format, args...)})
}

func (j *Journal) judgeReceipt(c contracts.Commit) {
	r := c.Receipt
	if r == nil {
		if c.ID != "" {
			j.flag(sameReceipt, "command %q has no receipt", c.ID)
		}
		return
	}
	if r.ID != c.ID || r.Seq != c.Seq {
		j.flag(sameReceipt, "command %q has the receipt of %q at event %d", c.ID, r.ID, r.Seq)
	}
	if first, used := j.receipts[c.ID]; used {
		j.flag(sameReceipt, "command %q was decided again: it was already %s at event %d", c.ID, first.Status, first.Seq)
	} else {
		j.receipts[c.ID] = *r
	}
	switch r.Status {
	case contracts.Accepted:
		if r.Message != "" && j.messages[r.Message] == nil {
			j.flag(deliveredOnce, "message %q was accepted, and never queued", r.Message)
		}
	case contracts.Refused:
		if e := firstChange(c.Events); e != nil {
			j.fault(deliveredOnce, e, "is a change by the refused command %q", c.ID)
		}
	}
}

// firstChange returns the first event that a command must have caused, or nil.
// Whatever has fallen due shares a commit with the command that happens to come
// next, so an event is excused if it is such a one, or may follow from one.
func firstChange(events []contracts.Event) *contracts.Event {
	excused := false
	for i := range events {
		e := &events[i]
		if _, refusal := e.Data.(*contracts.CommandRefused); refusal {
			continue
		}
		fallsDue, needsCommand := causeOf(e.Data)
		excused = excused || fallsDue
		if !excused || needsCommand {
			return e
		}
	}
	return nil
}

// causeOf says what can cause an event. One that falls due can come of time or a drain alone,
// or be left over from a decision that was too large for one commit.
func causeOf(p contracts.Payload) (fallsDue, needsCommand bool) {
	switch data := p.(type) {
	case *contracts.RequestSettled:
		return data.Outcome == contracts.RequestExpired, data.By != ""
	case *contracts.EnvironmentClosing:
		return data.Reason == contracts.ClosePause || data.Reason == contracts.CloseDrain, false
	case *contracts.StopRequested:
		return isOwn(data.Stop), !isOwn(data.Stop)
	case *contracts.MessageQueued:
		return isOwn(data.ID), !isOwn(data.ID)
	case *contracts.MessageEdited:
		return isOwn(data.ID), !isOwn(data.ID)
	case *contracts.QueueHeld:
		return data.Reason != "", false
	case *contracts.ScheduleFired, *contracts.ThreadQuarantined, *contracts.StopSettled, *contracts.TaskAnswered,
		*contracts.ChildEnded, *contracts.ThreadMoved, *contracts.ThreadSlept, *contracts.SaveRequested, *contracts.Unknown:
		return true, false
	case *contracts.MessageMoved, *contracts.ScheduleAdded, *contracts.ThreadCreated, *contracts.ThreadUnarchived,
		*contracts.WorkDiscarded, *contracts.RewindRequested, *contracts.RedactionRequested,
		*contracts.DeletionRequested:
		return false, true
	default:
		return false, false
	}
}

// isOwn reports whether Belay made the message or Stop with this id.
func isOwn(id string) bool { return strings.HasPrefix(id, contracts.OwnPrefix) }

func (j *Journal) enterLifecycle(e *contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ThreadArchived:
		j.archived = true
		j.requireNoWork(e)
		for _, t := range j.threads {
			if t.atWork || t.couldStart() || t.quarantined() {
				j.fault(deliveredOnce, e, "puts away work that has yet to be done")
			}
		}
		j.requireCause(e, data.Reason)
	case *contracts.ThreadUnarchived:
		j.archived = false
		j.requireCause(e, "")
	case *contracts.ThreadRestored:
		j.requireAtRest(e)
	case *contracts.DeletionRequested:
		j.requireCause(e, "")
		j.deleting = true
	case *contracts.RunDispatched:
		if j.deleting {
			j.fault(stoppedMeansStopped, e, "starts a run in a family that is being deleted")
		}
	case *contracts.ThreadDeleted:
		j.requireUnused(e, j.threads)
		j.requireNoWork(e)
		if !j.deleting {
			j.requireCause(e, data.Reason)
		}
		j.markDeleted()
	}
}

// requireAtRest leaves a restored family nothing that could go on by itself.
func (j *Journal) requireAtRest(e *contracts.Event) {
	for _, t := range j.threads {
		switch {
		case t.run != nil:
			j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
		case t.env != nil && !t.env.lost:
			j.fault(stoppedMeansStopped, e, "leaves environment %d in use", t.env.epoch)
		case t.stops > 0:
			j.fault(stoppedMeansStopped, e, "passes a Stop that has not settled")
		case len(t.ahead) > 0, !t.held && (t.parent == nil || t.queued > 0):
			j.fault(stoppedMeansStopped, e, "does not hold the queue")
		}
	}
	// The old cluster may have used any of them since.
	for _, q := range j.requests {
		q.spent = q.spent || q.outcome != ""
	}
}

func (j *Journal) requireNoWork(e *contracts.Event) {
	for _, t := range j.threads {
		if t.run != nil {
			j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
		}
		if t.stops > 0 {
			j.fault(stoppedMeansStopped, e, "passes a Stop that has not settled")
		}
		for _, q := range t.open {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
}

// requireCause wants a command, or else retention, which gives a reason and must
// spare every message that was accepted.
func (j *Journal) requireCause(e *contracts.Event, reason string) {
	if j.commanded {
		return
	}
	if reason == "" {
		j.fault(intact, e, "comes without a command")
	}
	for _, t := range j.threads {
		if t.queued > 0 {
			j.fault(deliveredOnce, e, "gives up a queued message without a command")
		}
	}
}

// markDeleted forgets what a tombstone leaves nothing of.
func (j *Journal) markDeleted() {
	j.deleted, j.threads = true, nil
	clear(j.byName)
	clear(j.stops)
}

// skipsToTombstone reports whether c is all that an erasure has left, or had left
// by the time that it was read. Nothing is then known of what led up to it.
func (j *Journal) skipsToTombstone(c contracts.Commit) bool {
	if len(c.Events) == 0 {
		return false
	}
	_, deletes := c.Events[len(c.Events)-1].Data.(*contracts.ThreadDeleted)
	return deletes && c.Events[0].Seq > j.seq+1
}

func (j *Journal) enterRedaction(e *contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RedactionRequested:
		switch {
		case !j.commanded:
			j.fault(intact, e, "comes without a command")
		case j.redacting != nil:
			j.fault(intact, e, "comes during redaction %s", j.redacting.ID)
		}
		j.requireNoWork(e)
		j.redacting = &data.Redaction
	case *contracts.RunDispatched:
		if j.redacting != nil {
			j.fault(intact, e, "comes during redaction %s, and its agent could be told the texts", j.redacting.ID)
		}
	case *contracts.ThreadRedacted:
		if j.redacting == nil || j.redacting.ID != data.ID || !slices.Equal(j.redacting.Events, data.Events) {
			j.fault(intact, e, "ends redaction %s, which is not what was asked for", data.ID)
		}
		for _, t := range j.threads {
			if t.env != nil && !t.env.lost {
				j.fault(intact, e, "leaves environment %d, whose agent knows the texts", t.env.epoch)
			}
		}
		j.redacting = nil
	}
}

// enterSleep gives all that has a deadline the time that the deployment has slept.
func (j *Journal) enterSleep(e *contracts.Event) {
	data, ok := e.Data.(*contracts.ThreadSlept)
	if !ok {
		return
	}
	slept := time.Duration(data.SleptMS) * time.Millisecond
	for _, s := range j.stops {
		s.requested.time = s.requested.time.Add(slept)
	}
	for _, t := range j.threads {
		if t.tearingDown() {
			t.env.closed.time = t.env.closed.time.Add(slept)
		}
		for _, q := range t.open {
			if !q.deadline.IsZero() {
				q.deadline = q.deadline.Add(slept)
			}
		}
	}
}

// moment is the event with which something began.
type moment struct {
	seq  uint64
	time time.Time
}

func momentOf(e *contracts.Event) moment { return moment{e.Seq, e.Time} }

// Outstanding describes what should move by itself and has not yet, in a fixed
// order. It leaves out what waits for a person: a held queue, a paused thread and
// a quarantine. So it does a thread that waits out a usage limit.
func (j *Journal) Outstanding() []string {
	var all []string
	for id, s := range j.stops {
		if !s.settled {
			all = append(all, fmt.Sprintf("Stop %q has not settled", id))
		}
	}
	slices.Sort(all)
	if r := j.rewinds.pending; r != nil && !j.deleted {
		all = append(all, fmt.Sprintf("rewind %s has not ended", r.Rewind))
	}
	for _, t := range j.threads {
		for _, what := range t.outstanding() {
			if t.name != "" {
				what = t.name + ": " + what
			}
			all = append(all, what)
		}
	}
	return all
}

// Awaits reports whether the save or the rewind that the event seq asked for is pending.
func (j *Journal) Awaits(seq uint64) bool {
	return seq > 0 && slices.ContainsFunc(j.threads, func(t *thread) bool { return j.chore(t) == seq })
}

func (t *thread) outstanding() (all []string) {
	switch {
	case t.quarantined():
	case t.run != nil && t.run.env == nil:
		all = append(all, fmt.Sprintf("run %s waits for a node", t.run.id))
	case t.run != nil:
		all = append(all, fmt.Sprintf("run %s is in progress", t.run.id))
	case t.couldStart():
		all = append(all, "the head of the queue has not started")
	}
	if t.tearingDown() {
		all = append(all, fmt.Sprintf("environment %d is being torn down", t.env.epoch))
	}
	if t.owns() && t.files.saving > 0 {
		all = append(all, fmt.Sprintf("a save waits for node %s", t.files.node()))
	}
	if t.kind == contracts.ChildNative && t.atWork {
		all = append(all, "the subagent is at work")
	}
	for _, q := range t.open {
		if q.deadline.IsZero() {
			all = append(all, fmt.Sprintf("request %s has not been screened", q.id))
		}
	}
	return all
}

func (t *thread) tearingDown() bool { return t.env != nil && t.env.closing != "" && !t.env.lost }

// paused reports whether a run has left requests behind.
func (t *thread) paused() bool {
	return slices.ContainsFunc(t.open, func(q *request) bool { return q.work == nil && (!q.host || q.parked) })
}

// couldStart reports whether an idle thread has a message that nothing blocks.
func (t *thread) couldStart() bool {
	// A hold may keep back the answers from a pause. Only an urgent message then passes those.
	if t.held && t.parked && !t.ahead[t.urgent] {
		return false
	}
	return (t.queued > 0 && !t.held || len(t.ahead) > 0) && t.stops == 0 && !t.tearingDown() && !t.paused() &&
		t.limit.run == ""
}

// chore returns the seq that asked for what t's node should be doing to its folder, or 0.
func (j *Journal) chore(t *thread) uint64 {
	switch w := t.files; {
	case !t.owns():
		return 0
	case !j.rewinding(t) || w.saving > 0 && w.saving < j.rewinds.since:
		return w.saving
	case w.inUse():
		return 0
	}
	return j.rewinds.since
}
