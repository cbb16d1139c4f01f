package projection

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// mostReported caps an agent's figures, so that no sum of them overflows.
const mostReported = 1e12

// run is a row of runs. Its fields are exported to be stored.
type run struct {
	model.Run
	Child, Agent string
	Seq          uint64
	// Until is the time up to which the parts are counted.
	Until time.Time

	InputTokens, OutputTokens int64
	Cost                      float64
	Currency                  string
}

// foldRuns notes a commit's events in the runs that they belong to.
func (f *family) foldRuns(ctx context.Context, w *writer, before *thread.Family, events []contracts.Event) error {
	totals := map[string]float64{}
	for _, e := range events {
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
		case *contracts.RunDispatched:
			f.runs[e.Child] = &run{
				Run: model.Run{ID: e.Run, Since: e.Time}, Child: e.Child, Agent: member(f.state, e.Child).Setup.Agent, Seq: e.Seq, Until: e.Time,
			}
			err = r.save(ctx, w, f.state.Ref)
		case *contracts.RunEnded:
			if r != nil {
				r.Outcome = data.Outcome
			}
		case *contracts.AgentUsage:
			// A subagent without a run of its own works in that of a thread above it.
			for child := e.Child; r == nil && err == nil && child != ""; {
				child = member(f.state, child).Parent
				r, err = f.lastRun(ctx, w, child)
			}
			if r != nil {
				totals[e.Child] = r.spend(data, cmp.Or(totals[e.Child], was.Cost))
			}
		default:
		}
		if err != nil {
			return err
		}
	}
	return nil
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

// spend counts as a family's limits do: the agent reports a total cost, which may
// or may not start again with a new process. It returns the new total.
func (r *run) spend(u *contracts.AgentUsage, total float64) float64 {
	r.InputTokens += min(max(u.InputTokens, 0), mostReported)
	r.OutputTokens += min(max(u.OutputTokens, 0), mostReported)
	switch {
	case u.Cost > total:
		r.Cost += min(u.Cost-total, mostReported)
	case u.Cost > 0 && u.Cost < total:
		r.Cost += min(u.Cost, mostReported)
	default:
		return total
	}
	r.Currency = cmp.Or(u.Currency, r.Currency)
	return u.Cost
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
	return w.exec(ctx, `REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		ref.Project, ref.Thread, r.Child, r.Seq, r.Since.UnixNano(), r.Agent, r.InputTokens, r.OutputTokens, r.Cost, r.Currency, blob)
}
