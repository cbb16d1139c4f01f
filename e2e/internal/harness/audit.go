package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// ledger follows runs, calls, requests, Stops, messages and children through a
// journal. It shares no code with the state machine, so that the two cannot err alike.
type ledger struct {
	states map[string]state
	// owners has the run, or the native child, of each call and request.
	owners  map[string]string
	members map[string]*member
	// personal has the messages and runs that a person started.
	personal map[string]bool
	// covered has the environments that each Stop must see released.
	covered  map[string][]uint64
	requests map[string]*request
	// gates has the latest request of each call.
	gates  map[string]*request
	faults []string
}

type state string

const (
	unknown state = ""
	// What is waiting may stay so: a run without a node, a queued message, a
	// request that has outlived its run, a task, or its result.
	waiting state = "waiting"
	open    state = "open"
	closed  state = "closed"
)

// audit returns the ways in which a finished journal breaks the guarantees.
func audit(events []contracts.Event) []string {
	l := &ledger{
		states: map[string]state{}, owners: map[string]string{}, members: map[string]*member{}, personal: map[string]bool{},
		covered: map[string][]uint64{}, requests: map[string]*request{}, gates: map[string]*request{},
	}
	var last uint64
	for _, e := range events {
		if e.Seq != last+1 {
			l.fault(e, "follows event %d", last)
		}
		last = e.Seq
		l.enter(e)
		l.enterRequest(e)
		l.enterChild(e)
		l.enterEnvironment(e)
	}
	for _, name := range slices.Sorted(maps.Keys(l.states)) {
		if l.states[name] == open {
			l.faults = append(l.faults, name+" is still open")
		}
	}
	return l.faults
}

func (l *ledger) enter(e contracts.Event) {
	run := runOf(e)
	if isOutput(e.Type) && l.states[run] != open {
		l.fault(e, "comes while %s is not under way", run)
	}
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		l.move(e, run, waiting, unknown)
	case *contracts.RunStarted:
		l.move(e, run, open, waiting)
	case *contracts.EnvironmentClosing:
		m := l.member(e.Child)
		m.pausing = m.pausing || data.Reason == contracts.ClosePause
	case *contracts.RunEnded:
		l.move(e, run, closed, waiting, open)
		l.endRun(e, run, data.Outcome)
	case *contracts.ToolStarted:
		l.move(e, callOf(e, data.Call), open, unknown)
		l.owners[callOf(e, data.Call)] = run
	case *contracts.ToolUpdated:
		l.move(e, callOf(e, data.Call), open, open)
	case *contracts.ToolEnded:
		l.move(e, callOf(e, data.Call), closed, open)
	case *contracts.StopRequested:
		l.move(e, "stop "+data.Stop, open, unknown)
	case *contracts.StopSettled:
		l.move(e, "stop "+data.Stop, closed, open)
	case *contracts.MessageQueued:
		l.move(e, "message "+data.ID, waiting, unknown)
	case *contracts.MessageDelivered:
		l.move(e, "message "+data.ID, closed, waiting)
	case *contracts.MessageReturned:
		l.move(e, "message "+data.ID, waiting, closed)
	case *contracts.MessageRemoved:
		l.move(e, "message "+data.ID, closed, waiting)
	default:
	}
}

// endRun lets nothing of a run stay open, but the requests of a pause.
func (l *ledger) endRun(e contracts.Event, run string, outcome contracts.RunOutcome) {
	m := l.member(e.Child)
	if outcome == contracts.RunPaused && !m.pausing {
		l.fault(e, "is a pause without a teardown")
	}
	for name, owner := range l.owners {
		switch {
		case owner != run || l.states[name] != open:
		case m.pausing && strings.HasPrefix(name, "request "):
			l.states[name] = waiting
		default:
			l.fault(e, "leaves %s open", name)
		}
	}
	m.pausing = false
}

// runOf names whose output an event is. A native child stands in for the run that it lacks.
func runOf(e contracts.Event) string {
	if e.Run == "" {
		return "child " + e.Child
	}
	return "run " + e.Child + e.Run
}

func callOf(e contracts.Event, call string) string { return "call " + call + " of " + runOf(e) }

func isOutput(kind contracts.EventType) bool {
	group, _, _ := strings.Cut(string(kind), ".")
	return group == "agent" || group == "tool" ||
		slices.Contains([]contracts.EventType{"request.raised", "request.repeated", "message.delivered", "run.continued"}, kind)
}

func (l *ledger) move(e contracts.Event, name string, to state, from ...state) {
	if !slices.Contains(from, l.states[name]) {
		l.fault(e, "finds %s in the state %q", name, l.states[name])
	}
	l.states[name] = to
}

func (l *ledger) fault(e contracts.Event, format string, args ...any) {
	l.faults = append(l.faults, fmt.Sprintf("event %d, %s, %s", e.Seq, e.Type, fmt.Sprintf(format, args...)))
}
