package thread_test

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// member is what the events have said of one thread.
type member struct {
	parent string
	run    string
	// epoch is set from a new environment until the proof of its death.
	epoch uint64
	lost  bool

	live bool
	// host is whose environment a native child lives in.
	host *member
	// personal is set if a person's message began the latest run.
	personal bool
	// result is "due", or else what became of it.
	result string
	// silenced is set if its parent was stopped before it had the result.
	silenced bool

	// queue has each message that was queued, and stopped those that a Stop found.
	queue   map[string]contracts.Message
	stopped []string
}

// reach is what a Stop must end.
type reach struct {
	threads, runs []string
	environments  []uint64
	tasks         []*member
}

// kin follows the children and their results.
func (a *audit) kin(e contracts.Event) {
	m := a.members[e.Child]
	result := func(child, to string, from ...string) {
		require.Contains(a.t, from, a.members[child].result, "%s and the result of %s", e.Type, child)
		a.members[child].result = to
	}
	switch data := e.Data.(type) {
	case *contracts.ChildCreated:
		require.Nil(a.t, m)
		m = &member{parent: data.Parent, live: true, queue: map[string]contracts.Message{}}
		for _, other := range a.members {
			if data.Epoch != 0 && other.epoch == data.Epoch {
				m.host = other
			}
		}
		a.members[e.Child] = m
		require.False(a.t, m.host == nil && a.stopping(data.Parent), "a task starts behind a Stop")
	case *contracts.ChildResumed:
		require.False(a.t, m.live || m.result == "due", "%s cannot resume", e.Child)
		m.live, m.result, m.silenced = true, "", false
	case *contracts.ChildEnded:
		require.True(a.t, m.live, "%s ends twice", e.Child)
		if m.live = false; m.host == nil {
			result(e.Child, "due", "")
		}
	case *contracts.ResultFetched:
		result(e.Child, "fetched", "due")
	case *contracts.ResultDiscarded:
		result(e.Child, "discarded", "due")

	case *contracts.MessageQueued:
		m.queue[data.ID] = data.Message
	case *contracts.MessageMoved:
		m.stopped = slices.DeleteFunc(m.stopped, func(id string) bool { return id == data.ID })
	case *contracts.QueueResumed:
		m.stopped = nil
	case *contracts.RunDispatched:
		require.NotContains(a.t, m.stopped, data.Message, "it comes back after a Stop")
		if message := m.queue[data.Message]; data.Message != "" && !message.Unprompted && message.Continues == "" {
			m.personal = message.Origin == contracts.OriginUser
		}
	case *contracts.MessageDelivered:
		for _, child := range data.Results {
			require.False(a.t, a.members[child].silenced, "the result of %s wakes a stopped parent", child)
			result(child, data.ID, "due")
		}
	case *contracts.MessageReturned:
		for _, child := range data.Results {
			if c := a.members[child]; c.result == data.ID {
				c.result = "due"
			}
		}
	case *contracts.EnvironmentReleased, *contracts.ThreadRecovered:
		for id, c := range a.members {
			require.False(a.t, c.live && c.host == m, "%s outlives its process", id)
		}
	}
}

// cover works out what a Stop must end. It may leave out only what is a person's.
func (a *audit) cover(top string, stop *contracts.StopRequested) {
	if stop.Stale {
		return
	}
	var r reach
	reached := append([]string{top}, stop.Children...)
	for id, m := range a.members {
		switch {
		case !slices.Contains(reached, id):
			require.False(a.t, id != "" && slices.Contains(reached, m.parent) && !slices.Contains(stop.Spared, m.parent), "the Stop misses %s", id)
			continue
		case slices.Contains(stop.Spared, id):
			require.True(a.t, m.personal, "the Stop spares %s", id)
		default:
			require.False(a.t, id != top && m.personal && m.run != "", "the Stop hits a person's run on %s", id)
			r.threads = append(r.threads, id)
			a.halt(stop.Stop, &r, m, id == top)
		}
		m.silenced = m.silenced || id != top && (m.live || m.result == "due")
		if m.host == nil && m.live && id != top {
			r.tasks = append(r.tasks, m)
		}
	}
	a.reaches[stop.Stop] = r
}

func (a *audit) halt(stop string, r *reach, m *member, top bool) {
	if m.epoch != 0 {
		r.environments = append(r.environments, m.epoch)
	}
	if m.run != "" {
		r.runs = append(r.runs, m.run)
	}
	if m.lost {
		a.stops[stop] = "doomed"
	}
	for id, message := range m.queue {
		if (top || message.Origin != contracts.OriginUser) && len(message.Results) == 0 {
			m.stopped = append(m.stopped, id)
		}
	}
}

// stopping reports whether a Stop that covers the thread waits for an environment.
func (a *audit) stopping(child string) bool {
	return slices.ContainsFunc(those(a.stops, "waiting"), func(id string) bool {
		return slices.Contains(a.reaches[id].threads, child) && a.anyAlive(a.reaches[id])
	})
}

func (a *audit) anyAlive(r reach) bool {
	for _, m := range a.members {
		if slices.Contains(r.environments, m.epoch) {
			return true
		}
	}
	return false
}

func (a *audit) allEnded(r reach) {
	require.False(a.t, a.anyAlive(r), "a Stop settles before all are released")
	for _, run := range r.runs {
		require.Equal(a.t, "ended", a.runs[run], "a Stop settles before %s ends", run)
	}
	for _, task := range r.tasks {
		require.False(a.t, task.live && task.silenced, "a Stop settles before its tasks end")
	}
}
