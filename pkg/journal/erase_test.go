package journal

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
)

func TestAReplicaThatMissedAnErasureRefusesAnOldIDAsDeleted(t *testing.T) {
	url := natstest.Server(t)
	stale, other := newWriter(t, url), newWriter(t, url)
	stale.submit(send("m1", "hi"))
	for n := range snapshotEvery {
		stale.submit(resume(n))
	}
	stale.Wait() // The receipt is now in the index alone.

	other.submit(command(contracts.VerbStop, `{"id": "stop"}`))
	other.submit(command(contracts.VerbRemove, `{"id": "remove", "message": "m1"}`))
	require.NoError(t, other.submit(command(contracts.VerbDelete, `{"id": "delete"}`)).Receipt.Err())
	require.NoError(t, other.Erase(t.Context(), ref))

	require.Equal(t, contracts.CodeDeleted, stale.submit(send("m1", "hi")).Receipt.Code)
}
