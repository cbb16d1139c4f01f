package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Kin is what only a child has.
type Kin struct {
	Kind   contracts.ChildKind
	Parent string
	Depth  int
	// Live is set while the child works for its parent. After that, End says how it went.
	Live    bool
	End     contracts.ChildEnded
	EndedAt time.Time

	// Personal is set if a person's message began the child's latest run, and
	// ForPerson if such a run of its parent made the child.
	Personal, ForPerson bool

	// A native child lives in the environment Epoch, under the agent's name Key.
	Epoch uint64
	Key   string
	Calls []Call

	// Cohort is the parent's run that gave a task its latest work.
	Cohort string
	// Reply is the end of what it has said since its last tool call.
	Reply contracts.Words
	// Last is how its latest run for the parent ended.
	Last contracts.RunEnded
	// Due is set while the parent has yet to get the result.
	Due bool
	// Carrier is the wake-up that took the result to the parent.
	Carrier string
	// Stopped is set once a Stop has covered the task, and Silenced if that Stop
	// covered the parent too.
	Stopped, Silenced bool
}

const childPrefix = "c"

func (f *Family) children(t *Thread) []*Thread { return f.at(t.Children) }

func (f *Family) at(places []int) []*Thread {
	threads := make([]*Thread, len(places))
	for i, place := range places {
		threads[i] = f.Threads[place]
	}
	return threads
}

// subtree returns t and its descendants, parents first.
func (f *Family) subtree(t *Thread) []*Thread {
	threads := []*Thread{t}
	for i := 0; i < len(threads); i++ {
		threads = append(threads, f.children(threads[i])...)
	}
	return threads
}

func (t *Thread) native() bool { return t.Kind == contracts.ChildNative }

func (t *Thread) delegated() bool { return t.Kind == contracts.ChildDelegated }

// Unclaimed returns the first thread, from child down, whose run waits only for a
// node to take it. The node is empty if any of the pool will do.
func (f *Family) Unclaimed(child string) (t *Thread, node string) {
	for _, t := range f.subtree(f.thread(child)) {
		if t.Run != nil && !t.claimed() && !t.quarantined() {
			return t, f.home(t)
		}
	}
	return nil, ""
}

// lineage lists the agents that t works for, nearest first.
func (f *Family) lineage(t *Thread) (agents []string) {
	for t.Child != "" {
		if t = f.thread(t.Parent); !slices.Contains(agents, t.Setup.Agent) {
			agents = append(agents, t.Setup.Agent)
		}
	}
	return agents
}

func (d *draft) createChild(created *contracts.ChildCreated) (*Thread, *contracts.Refusal) {
	if len(d.Threads) > contracts.MaxChildren {
		return nil, contracts.Refuse(contracts.CodeTooLarge, "the thread has had %d children, which is the most: start a new thread", contracts.MaxChildren)
	}
	id := numbered(childPrefix, uint64(len(d.Threads)))
	d.emit(&Thread{Child: id}, "", created)
	return d.thread(id), nil
}
