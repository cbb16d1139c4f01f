package scenarios

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// The first input after a drain also closes the idle environment. Late Stops keep coming, so
// that one of them is that input, and not the drain's own tick.
func TestALateStopJustAfterADrainIsSeenToSettle(t *testing.T) {
	d, thread := start(t, harness.Options{})
	converse(t, d, thread, "r1", "first")
	converse(t, d, thread, "r2", "second")
	d.Add("execution")
	require.NoError(t, d.Client.Drain(t.Context(), thread.Get().Node))

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	closing, closed := context.WithCancel(ctx)
	defer closed()
	var senders errgroup.Group
	for range 8 {
		senders.Go(func() error {
			for closing.Err() == nil {
				receipt, err := d.Client.Do(ctx, thread.Thread, &contracts.Stop{Run: "r1"})
				if err != nil {
					return err
				}
				settled, err := d.Client.AwaitStop(ctx, thread.Thread, receipt)
				if err != nil {
					return err
				}
				if settled.Outcome != contracts.StopNotRunning {
					return fmt.Errorf("a late Stop settled as %s", settled.Outcome)
				}
			}
			return nil
		})
	}
	require.Equal(t, contracts.CloseDrain, harness.Await[*contracts.EnvironmentClosing](thread).Reason)
	closed()
	require.NoError(t, senders.Wait())
}
