package cli

import (
	"maps"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// aftermath follows what the root's runs leave going: children at work, their
// results, background commands, and the runs in which the root wakes to any of those.
type aftermath struct {
	cast story.Cast
	// due are the root's tasks whose results no wake-up has yet.
	due map[string]bool
	// background are the root's commands whose end will wake it.
	background []string
	// wakeups are those that are queued or running, and root is what a new one starts from.
	wakeups []*fate
	root    fate
	// last is the wake-up that had the root's latest run, once that has ended.
	last *fate
	// stop is the Stop that has cut it all short, if one has, and settled its outcome.
	stop    *contracts.StopRequested
	settled *contracts.StopSettled
}

func aftermathOf(before contracts.Thread) *aftermath {
	m := &aftermath{cast: story.CastOf(before.Children), due: map[string]bool{}, background: before.Background, root: fateFrom(before)}
	for _, q := range before.Queue {
		m.expect(q.Message)
	}
	return m
}

func (m *aftermath) see(e contracts.Event) {
	m.cast.See(e)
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
	case *contracts.AgentBackground:
		if e.Child == "" {
			m.background = d.Commands
		}
	case *contracts.EnvironmentReleased, *contracts.ThreadQuarantined:
		if e.Child == "" {
			m.background = nil
		}
	case *contracts.MessageEdited:
		m.carried(d.Results)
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
	m.wakeups = slices.DeleteFunc(m.wakeups, func(w *fate) bool {
		if w.see(e); w.end != nil {
			m.last = w
		}
		return w.end != nil || w.removed
	})
}

func (m *aftermath) expect(message contracts.Message) {
	if len(message.Results) == 0 && !message.Unprompted {
		return
	}
	m.carried(message.Results)
	m.wakeups = append(m.wakeups, &fate{
		message: message.ID, unprompted: message.Unprompted, left: maps.Clone(m.root.left), held: m.root.held, quarantined: m.root.quarantined,
	})
}

func (m *aftermath) carried(results []string) {
	for _, child := range results {
		delete(m.due, child)
	}
}

// wakes reports whether a run of the root is one that a wake-up started.
func (m *aftermath) wakes(run string) bool {
	return slices.ContainsFunc(m.wakeups, func(w *fate) bool { return w.run == run })
}

// over reports whether nothing more will happen without a person.
func (m *aftermath) over() bool {
	if m.stop != nil {
		return m.settled != nil
	}
	return !m.cast.AtWork() && len(m.due) == 0 && len(m.background) == 0 && !slices.ContainsFunc(m.wakeups, func(w *fate) bool { return !w.stuck() })
}

// lastWord is the exit of a command that stayed for the aftermath of a run that completed.
func (a *app) lastWord(thread string, m *aftermath) error {
	if m.settled != nil {
		if err := a.stopFailure(thread, m.settled); err != nil {
			return err
		}
		return fail(exitStopped, "stopped", "thread %s was stopped%s", thread, because(m.stop.Reason))
	}
	if m.last != nil && m.last.end.Outcome != contracts.RunCompleted {
		return a.verdict(thread, m.last)
	}
	if len(m.wakeups) > 0 {
		m.wakeups[0].reason = m.root.reason
		return a.verdict(thread, m.wakeups[0])
	}
	return nil
}
