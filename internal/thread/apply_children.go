package thread

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func (f *Family) childCreated(id string, data *contracts.ChildCreated) {
	parent := f.thread(data.Parent)
	child := &Thread{Child: id, Setup: data.Setup, Owner: parent.Owner, Workspace: parent.Workspace, Kin: Kin{
		Kind: data.Kind, Parent: data.Parent, Depth: parent.Depth, Live: true, ForPerson: parent.Personal,
		Epoch: data.Epoch, Key: data.Key, Cohort: data.Cohort,
	}}
	if data.Checkout {
		start := f.files(parent).Checkpoint
		child.Owner, child.Files = id, Files{Checkpoint: start, Start: start.Commit}
	}
	if child.delegated() {
		child.Depth++
	} else {
		host := f.host(data.Epoch)
		host.Env.Natives = append(slices.Clip(host.Env.Natives), len(f.Threads))
		// A subagent's own subagent is no part of a run that a person has on it.
		child.ForPerson = child.ForPerson && host == parent
	}
	parent.Children = append(slices.Clip(parent.Children), len(f.Threads))
	f.Threads = append(f.Threads, child)
}

// applyKin is the part of apply that concerns children and their results.
func (f *Family) applyKin(t *Thread, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ChildResumed:
		t.Kin = Kin{
			Kind: t.Kind, Parent: t.Parent, Depth: t.Depth, Live: true, Personal: t.Personal, ForPerson: t.ForPerson,
			Epoch: t.Epoch, Key: t.Key, Cohort: data.Cohort,
		}
	case *contracts.ChildEnded:
		t.Live, t.End, t.EndedAt, t.Due, t.Reply = false, *data, e.Time, t.delegated(), contracts.Words{}
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		t.Due = false
	case *contracts.MessageDelivered:
		for _, id := range data.Results {
			c := f.thread(id)
			c.Due, c.Carrier = false, data.ID
		}
	case *contracts.MessageReturned:
		for _, id := range data.Results {
			if c := f.thread(id); c.Carrier == data.ID {
				c.Due, c.Carrier = true, ""
			}
		}

	case *contracts.TaskAwaited:
		t.Run.Awaits = append(t.Run.Awaits, *data)
	case *contracts.TaskAnswered:
		t.Run.Awaits = slices.DeleteFunc(t.Run.Awaits, func(a contracts.TaskAwaited) bool { return a.Wait == data.Wait })
		t.reply(e.Seq, wire.Reply{Wait: data.Wait, Tasks: data.Tasks, Outcome: wire.Outcome{Result: contracts.RequestAnswered, Reason: data.Error}})

	case *contracts.RunDispatched:
		if q := t.queued(data.Message); q != nil && t.Child != "" && !q.Unprompted && q.Continues == "" {
			t.Personal = q.Origin == contracts.OriginUser
		}
		if t.native() && t.Session == "" {
			t.History = e.Seq
		}
	default:
		if t.delegated() && t.Live && !t.Personal {
			t.noteWork(data)
		}
	}
}

// noteWork keeps what will be a task's result. What it said before a tool call was none.
func (t *Thread) noteWork(data contracts.Payload) {
	switch data := data.(type) {
	case *contracts.AgentText:
		said := t.Reply.With(data)
		t.Reply = contracts.Words{Earlier: lastOf(said.Earlier, contracts.MaxResult), Current: lastOf(said.Current, contracts.MaxResult)}
	case *contracts.ToolStarted, *contracts.RunStarted:
		t.Reply = contracts.Words{}
	case *contracts.RunEnded:
		t.Last = *data
	case *contracts.EnvironmentClosing, *contracts.ThreadQuarantined:
		if t.expectsWaking() && t.Run == nil && t.Last.Outcome == contracts.RunCompleted {
			t.Last = t.Env.orphaned()
		}
	default:
	}
}

// lastOf is contracts.Abridge from the other end.
func lastOf(text string, size int) string {
	const ellipsis = "…"
	if len(text) <= size {
		return text
	}
	return ellipsis + strings.ToValidUTF8(text[len(text)-max(size-len(ellipsis), 0):], "")
}
