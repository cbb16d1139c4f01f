package projection

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/thread"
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
	postings := ledger.Postings(before, f.state, change)
	for _, e := range change.Events {
		r, err := f.lastRun(ctx, w, e.Child)
		if err != nil {
			return err
		}
		if was := ledger.Member(before, e.Child); r != nil && r.Outcome == "" && was.Run != nil && e.Time.After(r.Until) {
			*r.part(before, was) += e.Time.Sub(r.Until)
			r.Until = e.Time
		}
		if ended, ok := e.Data.(*contracts.RunEnded); ok && r != nil {
			r.Outcome = ended.Outcome
		}
		switch posting := postings[e.Seq]; {
		case posting.Opens != nil:
			f.runs[e.Child] = runOf(*posting.Opens)
			f.runs[e.Child].ID = e.Run
			err = r.save(ctx, w, f.state.Ref)
		case posting.Bill != nil:
			if r, err = f.lastRun(ctx, w, posting.Payer); r != nil {
				r.Usage = r.Usage.Plus(*posting.Bill)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func runOf(r ledger.Run) *run {
	return &run{Run: model.Run{Since: r.Since}, Child: r.Child, Agent: r.Agent, Seq: r.Seq, Until: r.Since, Usage: r.Usage}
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
