package uplink

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func TestTheEvidenceHasTheLastStampWhateverTheLengthOfThoseBefore(t *testing.T) {
	w, seat := Evidence(t.TempDir()), wire.Seat{Ref: contracts.Ref{Project: "p", Thread: "t"}}
	for _, revisions := range [][]uint64{{1000, 1001, 9, 10000}, {7}} {
		d := w.File(seat)
		for _, revision := range revisions {
			require.NoError(t, d.Write(wire.Stamp{Revision: revision}))
			require.Equal(t, []wire.Stamp{{Revision: revision}}, w.recall(seat))
		}
		d.Close()
	}
}
