//go:build linux

package agents

import (
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/residue"
)

const marker = "ochre-heron-4417"

// leaveMarker puts it in a prompt, an attachment, a command and an output that is too long
// for the model.
func (c *conversation) leaveMarker() {
	note, err := c.belay.Client.Attach(c.t.Context(), c.Thread.Thread, "note.txt", strings.NewReader(marker))
	require.NoError(c.t, err)
	said := c.Do(&contracts.Send{Text: c.saying(marker) + "\n", Attachments: []contracts.Attachment{note}, Plan: new(false)})
	// An earlier check may have left plan mode on. The agent then restarts, and the receipt names no run.
	delivered := c.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.ID == said.Message }))
	c.requireSaid(delivered.Run, marker)
	_, request := c.propose("touch marked; seq -f '" + marker + " %g' 9000")
	c.Answer(request.ID, contracts.Allow)
	c.AwaitResult(request.Call)
	c.AwaitStop(c.Stop()) // Some would go on about it.
	require.NotEmpty(c.t, c.filesWith(marker))
	require.Empty(c.t, residue.Of(c.t, marker, c.folders...), "it has left the thread's own HOME")
}

// filesWith searches the node's data folder, which has the thread's HOME and /tmp, and the user's.
func (c *conversation) filesWith(text string) []string {
	return residue.Of(c.t, text, append([]string{c.belay.Node.Data}, c.folders...)...)
}

// noted are the files and folders that the node has under the thread's name.
func (c *conversation) noted() []string {
	files, err := filepath.Glob(filepath.Join(c.belay.Node.Data, "execution", "*", c.Thread.Thread+"-*", "*"))
	require.NoError(c.t, err)
	return files
}

// eraseAll also looks for what the scene's earlier checks have said.
func (c *conversation) eraseAll() {
	c.leaveMarker()
	c.Do(new(contracts.Delete))
	c.belay.Until("the node has erased the thread", func() bool { return len(c.noted()) == 0 })
	for _, text := range []string{marker, "SAY: ", "RUN: ", "made-42", "third stone"} {
		assert.Empty(c.t, c.filesWith(text), text)
	}
}

// spareNeighbour has another thread's agent alive meanwhile, in the same folder.
func (c *conversation) spareNeighbour() {
	neighbour := *c
	neighbour.Thread = c.belay.Thread("neighbour", c.is.name)
	neighbour.Setup = c.Setup
	neighbour.ask("SAY: next door")
	c.leaveMarker()
	c.Do(new(contracts.Delete))
	c.belay.Until("the node has erased the thread", func() bool { return len(c.noted()) == 0 })
	assert.Empty(c.t, c.filesWith(marker))

	neighbour.ask("SAY: still here")
	neighbour.AwaitStop(neighbour.Stop())
	assert.Regexp(c.t, "(?s)next door.*still here", neighbour.Reply(neighbour.ask("RECALL:")))
	assert.Equal(c.t, c.is.restoredBy, neighbour.restored())
}

// forgetRedacted has a run wait for the redaction, whose session must outlast the removal.
func (c *conversation) forgetRedacted() {
	c.leaveMarker()
	redact := new(contracts.Redact)
	for _, e := range c.Events() {
		if data, _ := contracts.JSON.Marshal(e); strings.Contains(string(data), marker) && len(redact.Events) < contracts.MaxPage {
			redact.Events = append(redact.Events, e.Seq)
		}
	}
	requested := c.Do(redact).Seq
	c.Send("SAY: afterwards")
	c.RequireEnd(c.Await("run.started", after(requested)).Run, contracts.RunCompleted)
	assert.Equal(c.t, "transcript", c.restored())
	c.belay.Until("the node has forgotten the marker", func() bool { return len(c.filesWith(marker)) == 0 })
	assert.FileExists(c.t, c.file("marked"))

	c.AwaitStop(c.Stop())
	assert.Contains(c.t, c.Reply(c.ask("RECALL:")), "afterwards")
	assert.Equal(c.t, c.is.restoredBy, c.restored())
}
