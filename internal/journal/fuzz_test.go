package journal

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/thread"
)

// Whatever a journal holds, its next commit either applies, leaving the state before
// it as it was, or fails in one of the two ways that the services expect.
func FuzzCommit(f *testing.F) {
	states := []*thread.Family{thread.New(ref)}
	for _, e := range fixture.Read(f, "testdata/snapshot-5.txt") {
		if strings.HasPrefix(e.Name, "message belay.events.") {
			f.Add(uint(len(states)-1), []byte(e.Bytes))
			r, err := Decode([]byte(e.Bytes))
			require.NoError(f, err)
			next, err := r.ApplyTo(states[len(states)-1])
			require.NoError(f, err)
			states = append(states, next)
		}
	}
	f.Fuzz(func(t *testing.T, n uint, body []byte) {
		state := states[n%uint(len(states))]
		before, err := contracts.MessagePack.Marshal(state)
		require.NoError(t, err)
		r, err := Decode(body)
		if err == nil {
			_, err = r.ApplyTo(state)
		}
		require.True(t, err == nil || errors.Is(err, ErrBroken) != errors.Is(err, ErrNewerFormat), err)
		after, err := contracts.MessagePack.Marshal(state)
		require.NoError(t, err)
		require.Equal(t, before, after)
	})
}
