package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestAForkOutlastsARestartOfNATSInTheMiddleOfItsCopy(t *testing.T) {
	d, source := start(t, harness.Options{})
	link := d.Link(d.Dispatch)
	files := harness.Files(t, edit(t, d, source, "first", "head -c 4000000 /dev/urandom >noise").Dir)
	chunks, err := d.Conn.SubscribeSync("$O." + contracts.BlobBucket(source.Project) + ".C.>")
	require.NoError(t, err)

	fork := d.Thread("fork", "")
	_, err = d.JS.Publish(t.Context(), contracts.CommandSubject(fork.Ref, contracts.VerbFork), []byte(`{"id": "f1", "from": "main"}`))
	require.NoError(t, err)
	for _, of := range []string{"the transcript", "the checkpoint"} {
		_, err = chunks.NextMsg(harness.Patience)
		require.NoError(t, err, "no chunk of %s was written", of)
	}
	link.Cut()
	d.NATS.Stop()
	d.NATS.Start()
	link.Mend()

	fork.Await("thread.created")
	require.Equal(t, files, harness.Files(t, converse(t, d, fork, "r1", "go on").Dir))
}
