package verify

import "github.com/belay-run/belay/contracts"

// thread is the root, or a child.
type thread struct {
	name     string
	kind     contracts.ChildKind
	parent   *thread
	children []*thread

	files *workspace
	// node is where it last ran, until it leaves.
	node string

	// run is nil between runs. Personal says whether a person started the latest.
	run      *run
	latest   string
	personal bool
	// parked is set from the start of a pause until a run completes. Answers may be kept for it.
	parked bool
	limit  limitWait
	// env is nil once it is released.
	env *environment
	// stops counts the unsettled Stops that cover the thread.
	stops int
	open  []*request

	held   bool
	queued int
	// ahead has the queued messages that may pass the hold.
	ahead map[string]bool

	// atWork is set while a child works for its parent.
	atWork bool
	// forPerson is set if that work came of a person's run on the parent.
	forPerson bool
	// result is set while that of a task has yet to reach its parent.
	result bool
	// A native child does its work in the environment host.
	work
	host *environment
}

func (t *thread) quarantined() bool { return t.env != nil && t.env.lost }

func (j *Journal) createChild(e *contracts.Event, data *contracts.ChildCreated) {
	parent := j.byName[data.Parent]
	if j.byName[e.Child] != nil || parent == nil {
		j.fault(intact, e, "needs a new name and a parent that exists")
		return
	}
	t := &thread{name: e.Child, kind: data.Kind, parent: parent}
	j.threads, j.byName[t.name], parent.children = append(j.threads, t), t, append(parent.children, t)
	files := parent.files
	if data.Checkout {
		files = &workspace{checkpoint: files.checkpoint}
	}
	files.join(t)
	if t.kind == contracts.ChildNative {
		for above := parent; above != nil && t.host == nil; above = above.parent {
			if above.env != nil && above.env.epoch == data.Epoch {
				t.host = above.env
				t.host.natives = append(t.host.natives, t)
			}
		}
	}
	j.admit(e, t)
}

// admit sets a child to work. A subagent may show itself during a teardown, as it
// dies with its host. A task would outlive the Stop.
func (j *Journal) admit(e *contracts.Event, t *thread) {
	t.atWork = true
	t.forPerson = t.parent.personal && (t.kind != contracts.ChildNative || t.host == t.parent.env)
	switch env := t.parent.env; t.kind {
	case contracts.ChildNative:
		if t.host == nil || t.host.lost || t.host.released {
			j.fault(stoppedMeansStopped, e, "comes from a stale epoch")
		}
	case contracts.ChildDelegated:
		if t.parent.stops > 0 || env == nil || env.stopped || env.lost {
			j.fault(stoppedMeansStopped, e, "admits a task after its parent was stopped")
		}
	}
}

func (j *Journal) enterChild(e *contracts.Event, t *thread) {
	switch e.Data.(type) {
	case *contracts.ChildResumed:
		if t.atWork || t.parent == nil {
			j.fault(runEndsOnce, e, "resumes a child that has not ended")
			return
		}
		j.admit(e, t)
	case *contracts.ChildEnded:
		j.endChild(e, t)
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		j.moveResults(e, t.parent, []string{t.name}, true)
	default:
	}
}

// endChild lets nothing of a child go on, but what a person started on it.
func (j *Journal) endChild(e *contracts.Event, t *thread) {
	if !t.atWork {
		j.fault(runEndsOnce, e, "ends a child that is not at work")
		return
	}
	t.atWork = false
	j.closeCalls(e, &t.work)
	forParent := t.kind == contracts.ChildDelegated && !t.personal
	if forParent && t.run != nil {
		j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
	}
	for _, q := range t.open {
		if forParent || q.native() {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
	if t.kind == contracts.ChildDelegated {
		j.moveResults(e, t.parent, []string{t.name}, false)
	}
}

// moveResults notes that the results of tasks were taken, or wait to be.
func (j *Journal) moveResults(e *contracts.Event, parent *thread, tasks []string, taken bool) {
	for _, name := range tasks {
		switch task := j.byName[name]; {
		case task == nil || task.parent != parent:
			j.fault(deliveredOnce, e, "has the result of %q, which is another's task", name)
		case taken && !task.result:
			j.fault(deliveredOnce, e, "takes a result of %s, which has none waiting", name)
		case !taken && task.result:
			j.fault(deliveredOnce, e, "overwrites the waiting result of %s", name)
		default:
			task.result = !taken
		}
	}
}
