package journal

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
)

// Outcome answers a query about the family at a state. The state knows only its latest messages,
// so for any other the journal is replayed, for as long as a client waits for an answer.
func (j *Journal) Outcome(ctx context.Context, at State, q contracts.OutcomeQuery) (contracts.Outcome, error) {
	if outcome, known := at.Family.Outcome(q); known {
		return outcome, nil
	}
	f, deadline := thread.Replay(at.Family.Ref, q), time.Now().Add(times.Exchange)
	for c, err := range j.Commits(ctx, f.Ref, 0, 0) {
		if err == nil {
			c.without(at.Family.Redacted)
			f, err = c.ApplyTo(f)
		}
		if err != nil {
			return contracts.Outcome{}, err
		}
		outcome, known := f.Outcome(q)
		switch isLast := f.Seq >= at.Family.Seq; {
		case known && (isLast || outcome.QuietSeq != 0 && f.Seq >= q.At):
			outcome.Seq = max(f.Seq, at.Family.Seq)
			return outcome, nil
		case isLast:
			return outcome, contracts.Refuse(contracts.CodeNotFound,
				"thread %s has had no message %q: give the id that its receipt has",
				f.Ref.Thread, contracts.Abridge(q.Message, contracts.MaxLabel))
		case time.Now().After(deadline):
			return outcome, contracts.Refuse(contracts.CodeTooLarge,
				"that is not among the latest outcomes of thread %s, whose journal is too long to replay: read its events",
				f.Ref.Thread)
		}
	}
	return contracts.Outcome{}, ErrBehind
}
