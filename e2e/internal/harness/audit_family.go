package harness

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// member is what the ledger knows of the root, or of a child.
type member struct {
	kind   contracts.ChildKind
	parent string
	// run is its latest, and epoch its environment until that is released.
	run   string
	epoch uint64
	// home is the environment that a native child lives in.
	home uint64
	// pausing is set from the start of a pause until its run ends.
	pausing bool
}

func (l *ledger) member(child string) *member {
	if l.members[child] == nil {
		l.members[child] = new(member)
	}
	return l.members[child]
}

// atWork is the state of a child that has not ended. A task may be left paused,
// but a subagent cannot outlive its process.
func (m *member) atWork() state {
	if m.kind == contracts.ChildNative {
		return open
	}
	return waiting
}

func (l *ledger) enterChild(e contracts.Event) {
	m, child, result := l.member(e.Child), "child "+e.Child, "result "+e.Child
	switch data := e.Data.(type) {
	case *contracts.ChildCreated:
		m.kind, m.parent, m.home = data.Kind, data.Parent, data.Epoch
		l.move(e, child, m.atWork(), unknown)
	case *contracts.ChildResumed:
		l.move(e, child, m.atWork(), closed)
	case *contracts.ChildEnded:
		l.move(e, child, closed, m.atWork())
		l.endChild(e, m)
		if m.kind == contracts.ChildDelegated {
			l.move(e, result, waiting, unknown, closed)
		}
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		l.move(e, result, closed, waiting)
	case *contracts.MessageDelivered:
		l.moveResults(e, data.Results, closed, waiting)
	case *contracts.MessageReturned:
		l.moveResults(e, data.Results, waiting, closed)
	case *contracts.MessageQueued:
		l.personal["message "+data.ID] = data.Origin == contracts.OriginUser
	case *contracts.RunDispatched:
		if l.unfinished(m.run) {
			l.fault(e, "comes before the end of %s", m.run)
		}
		// A continuation is for whoever the paused run was for.
		l.personal[runOf(e)] = l.personal["message "+data.Message] || data.Message == "" && l.personal[m.run]
		m.run = runOf(e)
	default:
	}
}

// endChild lets nothing of a child go on, but what a person started on it.
func (l *ledger) endChild(e contracts.Event, m *member) {
	forParent := func(run string) bool {
		return m.kind == contracts.ChildDelegated && strings.HasPrefix(run, "run "+e.Child+"r") && !l.personal[run]
	}
	if forParent(m.run) && l.unfinished(m.run) {
		l.fault(e, "leaves %s open", m.run)
	}
	for name, owner := range l.owners {
		if (owner == "child "+e.Child || forParent(owner)) && l.unfinished(name) {
			l.fault(e, "leaves %s open", name)
		}
	}
}

func (l *ledger) unfinished(name string) bool {
	return l.states[name] == open || l.states[name] == waiting
}

func (l *ledger) moveResults(e contracts.Event, tasks []string, to, from state) {
	for _, task := range tasks {
		if l.member(task).parent != e.Child {
			l.fault(e, "has the result of %s, which is another's task", task)
		}
		l.move(e, "result "+task, to, from)
	}
}

func (l *ledger) enterEnvironment(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RunStarted:
		m := l.member(e.Child)
		if m.epoch != 0 && m.epoch != data.Epoch {
			l.fault(e, "comes before the release of environment %d", m.epoch)
		}
		m.epoch = data.Epoch
	case *contracts.EnvironmentReleased:
		l.release(e, data.Epoch)
	case *contracts.ThreadRecovered:
		l.release(e, data.Epoch)
	case *contracts.StopRequested:
		if !data.Stale {
			l.covered[data.Stop] = slices.Concat(data.Epochs, l.epochsUnder(e.Child, data.Spared))
		}
	case *contracts.StopSettled:
		for _, m := range l.members {
			if data.Outcome != contracts.StopFailed && slices.Contains(l.covered[data.Stop], m.epoch) {
				l.fault(e, "comes before the release of environment %d", m.epoch)
			}
		}
	default:
	}
}

func (l *ledger) release(e contracts.Event, epoch uint64) {
	for child, m := range l.members {
		if m.epoch == epoch {
			m.epoch = 0
		}
		if m.home == epoch && l.states["child "+child] == open {
			l.fault(e, "leaves child %s open", child)
		}
	}
}

// epochsUnder does not take a Stop's own word for the environments that it covers.
func (l *ledger) epochsUnder(top string, spared []string) (epochs []uint64) {
	if slices.Contains(spared, top) {
		return nil
	}
	if epoch := l.member(top).epoch; epoch != 0 {
		epochs = append(epochs, epoch)
	}
	for child, m := range l.members {
		if child != "" && m.parent == top {
			epochs = append(epochs, l.epochsUnder(child, spared)...)
		}
	}
	return epochs
}
