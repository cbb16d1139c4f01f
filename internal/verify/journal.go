package verify

import (
	"fmt"
	"slices"
	"strconv"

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
	epochs            uint64
	archived, deleted bool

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
	root := new(thread)
	new(workspace).join(root)
	return &Journal{
		ref: ref, threads: []*thread{root}, byName: map[string]*thread{"": root}, runs: map[string]bool{},
		messages: map[string]*message{}, requests: map[string]*request{}, stops: map[string]*stop{},
		receipts: map[string]contracts.Receipt{}, rewinds: newRewinds(),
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
		j.bury()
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
	if j.seq = e.Seq; j.deleted {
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
