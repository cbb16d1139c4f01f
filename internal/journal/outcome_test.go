package journal

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
)

func TestAnOutcomeThatTheStateHasForgottenIsReplayed(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	w.submit(send("first", "hi"))
	remove := func(id string) {
		w.submit(send(id, "hi"))
		w.submit(command(contracts.VerbRemove, fmt.Sprintf(`{"id": "remove %s", "message": %q}`, id, id)))
	}
	remove("old")
	q := contracts.OutcomeQuery{Message: "old"}
	want, _ := w.load().Family.Outcome(q)
	for n := range 70 {
		remove(fmt.Sprint("m", n))
	}
	at := w.load()
	_, known := at.Family.Outcome(q)
	require.False(t, known)

	got, err := w.Outcome(t.Context(), at, q)
	require.NoError(t, err)
	want.Seq = at.Family.Seq
	require.Equal(t, want, got)
	require.Equal(t, contracts.StageRemoved, got.Stage)

	_, err = w.Outcome(t.Context(), at, contracts.OutcomeQuery{Message: "never"})
	require.ErrorContains(t, err, `has had no message "never"`)

	// Replays that take all the room hold up only other replays.
	for w.replays.TryAcquire(1) {
		continue
	}
	_, err = w.Outcome(t.Context(), at, q)
	require.ErrorContains(t, err, "too many old outcomes")
	_, err = w.Outcome(t.Context(), at, contracts.OutcomeQuery{Message: "m69"})
	require.NoError(t, err)
}
