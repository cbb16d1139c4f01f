package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/blob"
)

func TestARedactedTextDoesNotLiveOnInEarlierAttempts(t *testing.T) {
	d, thread := start(t, harness.Options{})
	scribble(t, d, contracts.CommandSubject(thread.Ref, contracts.VerbSend), `{"text": "use `+leaked)
	message := thread.Send("use " + leaked).Message
	complete(t, d, thread, "r1", "use "+leaked)
	require.Contains(t, d.Streams()[contracts.StreamDead].Subjects, "belay.dead.default.main")

	// So it is after a fork that has failed on its way.
	fork := d.Thread("fork", "puppet")
	object := fmt.Sprint("fork/transcripts/main.", thread.Await("run.ended").Seq)
	require.NoError(t, blob.Write(t.Context(), d.JS, fork.Ref, object, strings.NewReader(`{"entries": [{"speaker": "user", "text": "use `+leaked+`"}]}`)))

	// The agent is slow to end, which keeps the redaction pending.
	d.Node.Freeze()
	thread.Do(&contracts.Redact{Message: message})
	require.Equal(t, contracts.CodeBusy, d.Thread("early", "puppet").Try(&contracts.Fork{From: "main"}).Code)
	d.Node.Thaw()
	thread.Await("thread.redacted")
	require.NotContains(t, d.Streams()[contracts.StreamDead].Subjects, "belay.dead.default.main")

	fork.Do(&contracts.Fork{From: "main", Text: "go on"})
	require.Contains(t, complete(t, d, fork, "r1", "go on").Content[0].Text, "> "+contracts.Erased)
}
