package thread_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// maxPayload is NATS's default, less room for headers and a receipt.
const maxPayload = 1<<20 - 16<<10

// crowd drives the largest family, unaudited, and checks that each commit fits a message.
type crowd struct {
	tb     testing.TB
	family *thread.Family
	// counts are by type of event.
	counts  map[string]int
	largest int
	world   thread.World
}

func newCrowd(tb testing.TB) *crowd {
	tb.Helper()
	c := &crowd{tb: tb, family: thread.New(ref), counts: map[string]int{}}
	c.command(contracts.VerbSend, `"text": "hi", "agent": "shell"`)
	c.launch("")
	return c
}

func (c *crowd) fits(v any) {
	body, err := contracts.MessagePack.Marshal(v)
	require.NoError(c.tb, err)
	require.Less(c.tb, len(body), maxPayload)
	c.largest = max(c.largest, len(body))
}

func (c *crowd) decide(in thread.Input) {
	c.world.Now = start
	d := c.family.Decide(in, c.world)
	c.family = d.Next
	c.fits(d.Events)
	for _, e := range d.Events {
		c.counts[string(e.Type)]++
	}
}

func (c *crowd) command(verb contracts.Verb, fields string) {
	body, no := contracts.ParseCommand(verb, fmt.Appendf(nil, `{"actor": "%0*d", %s}`, contracts.MaxLabel, 0, fields))
	require.Nil(c.tb, no)
	c.decide(thread.Command{ID: fmt.Sprint(verb, c.family.Seq), Verb: verb, Body: body})
}

func (c *crowd) from(child string, items ...wire.Item) thread.Report {
	o := c.family.Orders(child)
	r := thread.Report{Node: "n1", Report: wire.Report{Child: child, Incarnation: "i1", Epoch: o.Epoch, Number: o.Reports + 1, Items: items}}
	for _, order := range o.Pending {
		r.Done = order.Seq
	}
	return r
}

func (c *crowd) report(child string, items ...wire.Item) { c.decide(c.from(child, items...)) }

func (c *crowd) launch(child string) {
	claim := c.from(child)
	claim.Claim = &wire.Claim{Run: c.family.Orders(child).Run, StopTimeout: 1e12, Limits: contracts.Limits{Depth: 3, Tasks: contracts.MaxChildren, Wakeups: 20}}
	c.decide(claim)
	c.report(child, wire.Item{Ready: &contracts.EnvironmentReady{Checkpoints: true, Commits: true}})
}

func (c *crowd) task(parent string, verb wire.TaskVerb, task string) {
	c.report(parent, wire.Item{Task: &wire.TaskCall{
		Wait: c.family.Seq, Verb: verb, Task: task, Agent: strings.Repeat("a", contracts.MaxName), Text: strings.Repeat("\x01", 32<<10),
	}})
}

// hire starts a task that has said the most that counts.
func (c *crowd) hire(parent string) string {
	c.task(parent, wire.StartTask, "")
	child := fmt.Sprint("c", len(c.family.Threads)-1)
	c.launch(child)
	c.report(child, wire.Item{Text: &contracts.AgentText{Text: strings.Repeat("x\n", contracts.MaxResult)}})
	return child
}

func fullCrowd(tb testing.TB) *crowd {
	tb.Helper()
	c := newCrowd(tb)
	for range contracts.MaxChildren {
		c.hire("")
	}
	return c
}

// catchUp ticks for as long as the watch asks for it, or a host in nodes is watched.
func (c *crowd) catchUp(nodes thread.Liveness) {
	for range 200 {
		if w := c.family.Effects().Watch; (w.At.IsZero() || w.At.After(start)) && (nodes == nil || len(w.Hosts) == 0) {
			for _, seat := range c.family.Effects().Seats {
				c.fits(seat.Orders)
			}
			c.tb.Logf("the largest message has %d KiB", c.largest>>10)
			return
		}
		c.world.Nodes = nodes
		c.decide(thread.Tick{})
		c.world.Nodes = nil
	}
	require.Fail(c.tb, "the family never catches up")
}

func TestTheLargestFamilyIsStopped(t *testing.T) {
	c := newCrowd(t)
	for range contracts.MaxChildren {
		c.task("", wire.StartTask, "")
	}
	c.task("", wire.StartTask, "")
	c.task("", wire.MessageTask, "c1")
	require.Len(t, c.family.Threads, 1+contracts.MaxChildren)
	for _, child := range c.family.View().Children {
		c.command(contracts.VerbSend, fmt.Sprintf(`"child": %q, "text": "hi", "origin": "system"`, child.Child))
	}
	view, err := contracts.JSON.Marshal(c.family.View())
	require.NoError(t, err)
	require.Less(t, len(view), maxPayload/2, "the queue and the requests need room too")

	c.command(contracts.VerbStop, `"id": "s1"`)
	require.Equal(t, contracts.MaxChildren, c.counts["message.removed"])
	require.Equal(t, contracts.MaxChildren, c.counts["child.ended"])
	c.report("", wire.Item{Released: &wire.Released{}})
	require.Equal(t, 1, c.counts["stop.settled"])
	c.catchUp(nil)
}

func TestTheLargestFamilyLosesItsNode(t *testing.T) {
	c := fullCrowd(t)
	c.catchUp(thread.Liveness{"n1": ""})
	require.Equal(t, contracts.MaxChildren, c.counts["child.ended"])
	require.Len(t, c.family.View().Queue[0].Results, contracts.MaxChildren)
	c.command(contracts.VerbRecover, `"id": "back"`)
	require.Equal(t, 1+contracts.MaxChildren, c.counts["thread.recovered"])
}

func TestTheLargestFamilyGivesUpItsCheckouts(t *testing.T) {
	c := newCrowd(t)
	omits := wire.Item{Saved: &contracts.CheckpointTaken{Omitted: strings.Repeat("x", contracts.MaxReason)}}
	for n := range contracts.MaxChildren {
		c.report("", wire.Item{Task: &wire.TaskCall{Wait: c.family.Seq, Verb: wire.StartTask, Agent: "shell", Text: "hi", Checkout: true}})
		child := fmt.Sprint("c", n+1)
		c.launch(child)
		c.report(child, omits, wire.Item{Closing: &contracts.EnvironmentClosing{Reason: contracts.CloseIdle}}, wire.Item{Released: &wire.Released{}})
	}
	c.command(contracts.VerbStop, `"id": "s1"`)
	c.report("", wire.Item{Released: &wire.Released{}})
	c.catchUp(nil)
	c.command(contracts.VerbArchive, `"id": "refused"`)
	require.Zero(t, c.counts["thread.archived"])
	c.command(contracts.VerbSave, `"discard": true`)
	require.Equal(t, 1+contracts.MaxChildren, c.counts["save.requested"])

	c.world.Drained = thread.Drained{Nodes: []string{"n1"}, Gone: []string{"n1"}}
	c.command(contracts.VerbArchive, `"discard": true`)
	require.Equal(t, 1+contracts.MaxChildren, c.counts["thread.moved"])
	// Each names its node twice at most, and a name can be longer than these.
	require.Less(t, c.largest+2*contracts.MaxName*contracts.MaxChildren, maxPayload)
}

func TestManyWaitsAreAnsweredOverSeveralCommits(t *testing.T) {
	const tasks, waits = 8, 100
	c := newCrowd(t)
	for range tasks {
		c.hire("")
	}
	for range waits {
		c.task("", wire.WaitTask, "")
	}
	for _, child := range c.family.View().Children {
		c.report(child.Child, wire.Item{Finished: &wire.Finished{}})
	}
	c.catchUp(nil)
	require.Equal(t, tasks+waits, c.counts["task.answered"])
}

func TestManyParentsAreWokenOverSeveralCommits(t *testing.T) {
	const parents = 60
	c := newCrowd(t)
	for range parents {
		parent := c.hire("")
		first := c.hire(parent)
		c.hire(parent)
		c.report(parent, wire.Item{Finished: &wire.Finished{}})
		c.report(first, wire.Item{Finished: &wire.Finished{}})
	}
	queued := c.counts["message.queued"]
	for at := c.family.Effects().Watch.At; !at.IsZero(); at = c.family.Effects().Watch.At {
		d := c.family.Decide(thread.Tick{}, thread.World{Now: at})
		require.False(t, d.Empty())
		c.fits(d.Events)
		c.family = d.Next
	}
	require.Equal(t, 1+3*parents, queued)
	woken := slices.DeleteFunc(c.family.Effects().Seats, func(s thread.SeatEffects) bool { return s.Orders.Run == "" || s.Orders.Claimed })
	require.Len(t, woken, parents)
}

func BenchmarkTheLargestFamily(b *testing.B) {
	c := fullCrowd(b)
	text := c.from("c250", wire.Item{Text: &contracts.AgentText{Text: "hi"}})
	stop := thread.Command{ID: "s1", Verb: contracts.VerbStop, Body: &contracts.Stop{}}
	stopping := c.family.Decide(stop, thread.World{Now: start}).Next
	released := c.from("c250", wire.Item{Released: &wire.Released{}})
	for name, work := range map[string]func(){
		"output":  func() { c.family.Decide(text, thread.World{Now: start}) },
		"effects": func() { c.family.Effects() },
		"stop":    func() { c.family.Decide(stop, thread.World{Now: start}) },
		"release": func() { stopping.Decide(released, thread.World{Now: start}) },
		"markers": func() { stopping.Effects() },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
}
