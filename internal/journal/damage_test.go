package journal

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
)

func TestADamagedReceiptIsFoundInTheJournal(t *testing.T) {
	t.Parallel()
	w := newWriter(t, natstest.Server(t))
	first := w.submit(send("m1", "hi")).Receipt
	w.submit(send("m2", "hi"))
	for n := range freshIDs {
		w.submit(resume(n))
	}
	w.Wait()
	w.snapshotNow()
	e := w.cache.get(ref)
	require.NotContains(t, e.fresh, digest("m1"), "only the index knows of it")

	for _, id := range []string{"m1", "unused"} {
		_, err := w.bus.JS.Publish(t.Context(), "$KV."+bus.BucketReceipts+"."+receiptKey(ref, id), []byte("{}"))
		require.NoError(t, err)
	}
	require.Equal(t, first, w.submit(send("m1", "hi")).Receipt)
	require.Equal(t, contracts.Accepted, w.submit(send("unused", "hi")).Receipt.Status)
}

func TestEventsThatEndTooSoonEndWithAnError(t *testing.T) {
	t.Parallel()
	w := newWriter(t, natstest.Server(t))
	w.submit(send("m1", "hi"))
	at := w.submit(send("m2", "hi")).State
	// So it seems to a server that has just lost the lead.
	require.NoError(t, w.bus.ShredMsg(t.Context(), contracts.StreamEvents, at.Revision))
	var last error
	for _, err := range w.Events(t.Context(), at, 0) {
		last = err
	}
	require.ErrorIs(t, last, ErrBehind)
}
