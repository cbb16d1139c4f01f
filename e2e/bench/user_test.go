package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/pkg/client"
)

// A user returns errors and fails no test, so that many can work at once. Only
// watching over HTTP needs the url and the token.
type user struct {
	*client.Client
	url, token string
}

// converse has the trivial agent complete a turn.
func (u user) converse(ctx context.Context, thread string) error {
	sent, err := u.Do(ctx, thread, toTrivial(trivial.Answer))
	if err != nil {
		return err
	}
	_, err = u.awaitCompleted(ctx, thread, sent)
	return err
}

func (u user) stop(ctx context.Context, thread string) error {
	receipt, err := u.Do(ctx, thread, new(contracts.Stop))
	if err != nil {
		return err
	}
	settled, err := u.AwaitStop(ctx, thread, receipt)
	if err != nil {
		return err
	}
	return provenDead(settled)
}

func (u user) awaitCompleted(ctx context.Context, thread string, sent contracts.Receipt) (*contracts.RunEnded, error) {
	ended, err := next[*contracts.RunEnded](ctx, u.Client, thread, sent.Seq)
	if err == nil && ended.Outcome != contracts.RunCompleted {
		err = fmt.Errorf("a run of %s ended as %s: %s", thread, ended.Outcome, ended.Error)
	}
	return ended, err
}

// next watches a thread for the first P after a seq.
func next[P contracts.Payload](ctx context.Context, c *client.Client, thread string, after uint64) (none P, _ error) {
	for e, err := range c.Watch(ctx, thread, after) {
		if data, found := e.Data.(P); found || err != nil {
			return data, err
		}
	}
	return none, fmt.Errorf("waiting for %s of %s: %w", contracts.TypeOf(none), thread, ctx.Err())
}

func toTrivial(prompt string) *contracts.Send {
	return &contracts.Send{Text: prompt, Setup: contracts.Setup{Agent: "trivial"}}
}

// provenDead takes only the kernel's word for a whole tree.
func provenDead(s *contracts.StopSettled) error {
	if s.Outcome != contracts.StopStopped || s.Proof != contracts.ProofNamespace && s.Proof != contracts.ProofSubreaper {
		return fmt.Errorf("a Stop settled as %s, with the proof %q: %s", s.Outcome, s.Proof, s.Detail)
	}
	return nil
}

// queueAndRemove times two commands that are committed, and start no agent on a held thread.
func queueAndRemove(b *testing.B, c *client.Client, thread string) (took []float64) {
	b.Helper()
	do := func(cmd contracts.Command) contracts.Receipt {
		start := time.Now()
		receipt, err := c.Do(b.Context(), thread, cmd)
		took = append(took, milliseconds(time.Since(start)))
		require.NoError(b, err)
		return receipt
	}
	queued := do(&contracts.Send{Header: contracts.Header{Origin: contracts.OriginSystem}, Text: "later"})
	require.Empty(b, queued.Run)
	require.Greater(b, do(&contracts.Remove{Message: queued.Message}).Seq, queued.Seq)
	return took
}

// awaitProjection returns when projection, which reads in order, has read all so far.
func awaitProjection(b *testing.B, c *client.Client, thread string) {
	b.Helper()
	queueAndRemove(b, c, thread)
	state, err := c.Get(b.Context(), thread)
	require.NoError(b, err)
	require.Eventually(b, func() bool {
		page, _ := c.Threads(b.Context(), contracts.ThreadsQuery{ListQuery: contracts.ListQuery{Limit: 1}})
		return len(page.Threads) == 1 && page.Threads[0].Thread == thread && page.Threads[0].Seq == state.Seq
	}, 10*time.Minute, 100*time.Millisecond, "projection has not caught up")
}
