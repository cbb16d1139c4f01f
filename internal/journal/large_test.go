package journal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

func TestAStateLargerThanAMessageGetsASnapshot(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	w.submit(send("first", "hi"))
	w.submit(claim)
	report := func(number uint64, item wire.Item) {
		w.submit(thread.Report{Node: "n1", Report: wire.Report{Epoch: 1, Number: number, Items: []wire.Item{item}}})
	}
	report(1, wire.Item{Ready: &contracts.EnvironmentReady{}})
	for n := range uint64(48) {
		ask := contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{Command: strings.Repeat(fmt.Sprint(n%10), contracts.MaxInline)}}
		report(2+n, wire.Item{Asked: &contracts.RequestRaised{Ask: ask, Waiting: contracts.Waiting{Wait: 1 + n}}})
	}
	e := w.cache.get(ref)
	w.snapshotNow()
	restored := func() State {
		fresh := new(entry)
		fresh.forget(ref)
		require.NoError(t, w.restore(t.Context(), fresh))
		return fresh.State
	}
	require.Equal(t, e.Revision, restored().Revision)
	require.Equal(t, e.Family.View(), restored().Family.View())

	part, err := w.snapshots.Get(t.Context(), partKey(ref, 2))
	require.NoError(t, err)
	part.Revision++
	require.NoError(t, w.snapshots.Set(t.Context(), partKey(ref, 2), part.Revision, part))
	require.Zero(t, restored().Revision, "parts of two snapshots were joined")
}
