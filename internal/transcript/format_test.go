package transcript

import (
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

// A fork reads the conversation that it began with whenever it has no session.
func TestTheTranscriptOfAnEarlierReleaseIsRead(t *testing.T) {
	fixture.Bodies(t, "testdata/bodies.txt", fixture.Kinds{"transcript": new(Transcript)}, contracts.JSON)
}
