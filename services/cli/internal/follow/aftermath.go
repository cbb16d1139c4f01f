package follow

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// aftermath follows what the root's runs leave going: children at work, their
// results, background commands, and the runs in which the root wakes to any of those.
type aftermath struct {
	cast conversation.Children
	// due are the root's tasks whose results no wake-up has yet.
	due map[string]bool
	// share is the part of it all that is the command's own.
	share share
	// closing is why the root's environment is being torn down, if it is.
	closing contracts.CloseReason
	// unseen are our background commands that have died with an environment, and
	// restarted is set if a later message was the reason.
	unseen    []string
	restarted bool
	// wakeups are those that are queued or running, and root is what a new one starts from.
	wakeups []*wakeup
	root    fate
	// last is our wake-up that had the root's latest run, once that has ended.
	last *fate
	// stop is the Stop that has cut it all short, if one has, and settled its outcome.
	stop    *contracts.StopRequested
	settled *contracts.StopSettled
}

type wakeup struct {
	fate
	ours bool
}

// aftermathOf starts from a thread's state. With all, what it has under way is the command's own.
func aftermathOf(before contracts.Thread, all bool) *aftermath {
	m := &aftermath{cast: conversation.ChildrenOf(before.Children), due: map[string]bool{}, share: shareOf(before, all), root: fateFrom(before)}
	for _, q := range before.Queue {
		m.expect(q.Message)
	}
	return m
}

// see takes the next event, which the fate of the command's message has already seen.
func (m *aftermath) see(e contracts.Event, message *fate) {
	m.cast.See(e)
	m.share.see(e, m.cast)
	m.root.see(e)
	switch d := e.Data.(type) {
	case *contracts.ChildEnded:
		if c := m.cast[e.Child]; c.Kind == contracts.ChildDelegated && c.Parent == "" {
			m.due[e.Child] = true
		}
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		delete(m.due, e.Child)
	case *contracts.MessageQueued:
		if e.Child == "" {
			m.expect(d.Message)
		}
	case *contracts.EnvironmentClosing:
		if e.Child == "" {
			m.closing = d.Reason
		}
	case *contracts.EnvironmentReleased, *contracts.ThreadQuarantined:
		if e.Child == "" {
			m.loseBackground()
		}
	case *contracts.MessageEdited:
		m.carried(d.Results)
		for _, w := range m.wakeups {
			w.ours = w.ours || w.message == d.ID && m.share.hasWakeup(d.Message)
		}
	case *contracts.RunDispatched:
		if e.Child == "" {
			m.stop, m.settled, m.last = nil, nil, nil
		}
	case *contracts.StopRequested:
		if e.Child == "" && !d.Stale && m.stop == nil {
			m.stop = d
		}
	case *contracts.StopSettled:
		if m.stop != nil && m.stop.Stop == d.Stop {
			m.settled = d
		}
	default:
	}
	m.wakeups = slices.DeleteFunc(m.wakeups, func(w *wakeup) bool {
		if w.see(e); w.end != nil && w.ours {
			m.last = &w.fate
		}
		return w.end != nil || w.removed
	})
	switch e.Data.(type) {
	case *contracts.RunDispatched, *contracts.MessageDelivered, *contracts.MessageReturned:
		if e.Child == "" && e.Run != "" {
			m.share.root = message.isIn(e.Run) || m.wakes(e.Run)
		}
	default:
	}
}

func (m *aftermath) loseBackground() {
	if len(m.share.background) > 0 {
		m.unseen, m.restarted = append(m.unseen, m.share.background...), m.closing == contracts.CloseRestart
	}
	m.closing = ""
	m.share.list(nil)
}

func (m *aftermath) expect(message contracts.Message) {
	if len(message.Results) == 0 && !message.Unprompted {
		return
	}
	m.carried(message.Results)
	m.wakeups = append(m.wakeups, &wakeup{ours: m.share.hasWakeup(message), fate: fate{
		message: message.ID, unprompted: message.Unprompted, left: maps.Clone(m.root.left), held: m.root.held, quarantined: m.root.quarantined,
		resumesAt: m.root.resumesAt, turn: m.root.turn,
	}})
}

func (m *aftermath) carried(results []string) {
	for _, child := range results {
		delete(m.due, child)
	}
}

// wakes reports whether a run of the root is one that a wake-up of ours started.
func (m *aftermath) wakes(run string) bool {
	return slices.ContainsFunc(m.wakeups, func(w *wakeup) bool { return w.ours && w.run == run })
}

// over reports whether nothing more will happen without a person.
func (m *aftermath) over() bool {
	if m.stop != nil {
		return m.settled != nil
	}
	return !m.cast.AtWork() && len(m.due) == 0 && len(m.share.background) == 0 && !slices.ContainsFunc(m.wakeups, func(w *wakeup) bool { return !w.stuck() })
}

// lastWord is the exit of a command that stayed for the aftermath of a run that completed.
func lastWord(t *session.Thread, m *aftermath) error {
	if m.settled != nil {
		if err := t.StopFailure(m.settled); err != nil {
			return err
		}
		return exit.Fail(exit.Stopped, "stopped", "thread %s was stopped%s", t.Name, because(m.stop.Reason))
	}
	if m.last != nil && m.last.end.Outcome != contracts.RunCompleted {
		return verdict(t, m.last)
	}
	if len(m.unseen) > 0 {
		lost := "before what it ran in the background, so no one saw how that went: " + brief(m.unseen)
		if m.restarted {
			return exit.Fail(exit.Stopped, "restarted", "a later message ended the agent's process %s", lost).Try("%s follows it.", t.Suggest("watch %s", t.Name))
		}
		return exit.Fail(exit.RunFailed, "failed", "the agent's process ended %s", lost).Try("%s says why.", t.Suggest("events %s", t.Name))
	}
	for _, w := range m.wakeups {
		if w.ours {
			w.reason = m.root.reason
			return verdict(t, &w.fate)
		}
	}
	return nil
}

// brief names commands in a line.
func brief(commands []string) string {
	return screen.Line(contracts.Abridge(strings.Join(commands, "; "), contracts.MaxReason))
}
