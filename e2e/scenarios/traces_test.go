package scenarios

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/residue"
)

// sendAttached has the shell agent run a script, with an attachment.
func sendAttached(t *testing.T, d *harness.Deployment, thread *harness.Thread, script, content string) contracts.Receipt {
	t.Helper()
	attachment, err := d.Client.Attach(t.Context(), thread.Thread, "notes.txt", strings.NewReader(content))
	require.NoError(t, err)
	sent := thread.Do(&contracts.Send{Text: script, Attachments: []contracts.Attachment{attachment}})
	thread.Await("run.ended", func(e contracts.Event) bool { return e.Seq > sent.Seq })
	return sent
}

func TestADeletedThreadIsInNoFileOfAnyNodeThatItWasOn(t *testing.T) {
	const secret = "ochre-heron-4417" //nolint:gosec // It is made up.
	d, _ := start(t, harness.Options{Secured: true, Config: "approval: {default: allow}"})
	thread := d.Thread("doomed", "shell")
	sendAttached(t, d, thread, "echo "+secret+" | tee notes", secret)
	require.Len(t, residue.Of(t, secret, d.Node.Data), 2, "the file and the attachment")

	// The first node is away for the delete.
	other := d.Add("execution")
	drain(t, d, thread)
	thread.Send("cat notes")
	thread.RequireEnd("r2", contracts.RunCompleted)
	d.Node.Stop()
	sendAttached(t, d, thread, "echo "+secret+" >more; echo "+secret+" >&2", secret)
	require.NotEmpty(t, residue.Of(t, secret, other.Data))
	thread.AwaitStop(thread.Stop())
	thread.Do(new(contracts.Delete))

	d.Node.Start()
	for _, node := range []*harness.Service{d.Node, other} {
		// A name covers what git has compressed.
		d.Until(node.Data+" has nothing of the thread's name", func() bool { return len(onDisk(node, thread)) == 0 })
		require.Empty(t, residue.Of(t, secret, node.Data))
		require.NotContains(t, node.Log(), secret)
	}
}

func TestARedactedAttachmentLeavesTheNodeAndTheWorkspaceStays(t *testing.T) {
	const secret = "ochre-heron-4417" //nolint:gosec // It is made up.
	d, _ := start(t, harness.Options{Secured: true, Config: "approval: {default: allow}"})
	thread := d.Thread("main", "shell")
	sendAttached(t, d, thread, "echo work >notes", "a harmless attachment")
	leak := sendAttached(t, d, thread, "true", secret)
	require.NotEmpty(t, residue.Of(t, secret, d.Node.Data))

	thread.Do(&contracts.Redact{Message: leak.Message})
	thread.Await("thread.redacted")
	d.Until("the node has no copy", func() bool { return len(residue.Of(t, secret, d.Node.Data)) == 0 })
	require.NotEmpty(t, residue.Of(t, "a harmless attachment", d.Node.Data))
	sendAttached(t, d, thread, "cat notes", "another")
	require.Contains(t, thread.Reply("r3"), "work")
}
