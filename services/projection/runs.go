package projection

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// run is a row of runs. Its fields are exported to be stored.
type run struct {
	model.Run
	Child, Agent string
	Seq          uint64
	// Until is the time up to which the parts are counted.
	Until time.Time
	// Usage includes what came between this run and the next, and leaves out the count of runs.
	Usage contracts.Usage
}

// foldRuns notes a commit's events in the runs that they belong to.
func (f *family) foldRuns(ctx context.Context, w *writer, before *thread.Family, change thread.Change) error {
	bills := map[uint64]contracts.Usage{}
	for e, bill := range before.Bills(change) {
		bills[e.Seq] = bill
	}
	// agents are those that the commit has given its threads so far.
	agents := map[string]string{}
	for _, e := range change.Events {
		r, err := f.lastRun(ctx, w, e.Child)
		if err != nil {
			return err
		}
		was := member(before, e.Child)
		if r != nil && r.Outcome == "" && was.Run != nil && e.Time.After(r.Until) {
			*r.part(before, was) += e.Time.Sub(r.Until)
			r.Until = e.Time
		}
		switch data := e.Data.(type) {
		case *contracts.ThreadCreated:
			agents[e.Child] = data.Agent
		case *contracts.ChildCreated:
			agents[e.Child] = data.Agent
		case *contracts.ThreadConfigured:
			agents[e.Child] = data.Agent
		case *contracts.RunDispatched:
			f.runs[e.Child] = &run{
				Run: model.Run{ID: e.Run, Since: e.Time}, Child: e.Child, Agent: cmp.Or(agents[e.Child], was.Setup.Agent), Seq: e.Seq, Until: e.Time,
			}
			err = r.save(ctx, w, f.state.Ref)
		case *contracts.RunEnded:
			if r != nil {
				r.Outcome = data.Outcome
			}
		default:
		}
		if bill, billed := bills[e.Seq]; billed && err == nil {
			err = f.charge(ctx, w, e.Child, bill)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// charge adds a bill to a child's last run. A subagent without a run of its own works
// in that of a thread above it.
func (f *family) charge(ctx context.Context, w *writer, child string, bill contracts.Usage) error {
	r, err := f.lastRun(ctx, w, child)
	switch {
	case err != nil:
	case r != nil:
		r.Usage = r.Usage.Plus(bill)
	case child != "":
		return f.charge(ctx, w, member(f.state, child).Parent, bill)
	}
	return err
}

// member returns a thread of the family, or an empty one.
func member(f *thread.Family, child string) *thread.Thread {
	if i := slices.IndexFunc(f.Threads, func(t *thread.Thread) bool { return t.Child == child }); i >= 0 {
		return f.Threads[i]
	}
	return &thread.Thread{}
}

// part returns where the time goes while the run's thread is as given.
func (r *run) part(f *thread.Family, t *thread.Thread) *time.Duration {
	switch {
	case t.Run.Phase != thread.Dispatched && t.Env != nil && t.Env.Closing != "":
		return &r.Closing
	case t.Run.Phase != thread.Prompted:
		return &r.Starting
	case slices.ContainsFunc(f.Requests, func(q thread.Request) bool { return q.Child == t.Child }):
		return &r.Waiting
	case len(t.Run.Calls) > 0:
		return &r.Tools
	}
	return &r.Thinking
}

// lastRun returns nil if the child has had none.
func (f *family) lastRun(ctx context.Context, w *writer, child string) (*run, error) {
	if r, known := f.runs[child]; known {
		return r, nil
	}
	var blob []byte
	f.runs[child] = nil
	if found, err := w.lookUp(ctx, selectRuns, []any{f.state.Ref.Project, f.state.Ref.Thread, child}, &blob); !found {
		return nil, err
	}
	f.runs[child] = &run{}
	return f.runs[child], decodeBlob(blob, f.runs[child])
}

func (r *run) save(ctx context.Context, w *writer, ref contracts.Ref) error {
	if r == nil {
		return nil
	}
	blob, err := contracts.MessagePack.Marshal(r)
	if err != nil {
		return err
	}
	costs, err := json.Marshal(r.Usage.Cost)
	if err != nil {
		return err
	}
	u := r.Usage
	return w.exec(ctx, `REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 'null'), ?)`,
		ref.Project, ref.Thread, r.Child, r.Seq, r.Since.UnixNano(), r.Agent,
		u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens, u.ThoughtTokens, u.Partial, string(costs), blob)
}
