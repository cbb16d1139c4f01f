package scenarios

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

const leaked = "zebrasecret"

// holders names the files of the store, the node and projection that have a text, also in base64.
func holders(t *testing.T, d *harness.Deployment, text string) (files []string) {
	t.Helper()
	spellings := []string{text}
	for shift := range 3 {
		encoded := base64.StdEncoding.EncodeToString([]byte("   "[:shift] + text))
		spellings = append(spellings, encoded[4:len(encoded)-4])
	}
	for _, dir := range []string{d.NATS.Store(), d.Node.Data, d.Projection.Data} {
		require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil //nolint:nilerr // It has been removed meanwhile.
			}
			content, _ := os.ReadFile(path) //nolint:gosec // The folders are the test's own.
			for _, spelled := range spellings {
				if bytes.Contains(content, []byte(spelled)) {
					files = append(files, strings.TrimPrefix(path, dir))
					break
				}
			}
			return nil
		}))
	}
	return files
}

func awaitNoHolders(t *testing.T, d *harness.Deployment) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, holders(t, d, leaked)) }, harness.Patience, harness.Patience/1000)
}

// leak has a thread repeat the secret wherever Belay stores text, beside a thread that is to keep its own.
func leak(t *testing.T, d *harness.Deployment) (thread *harness.Thread, message string) {
	t.Helper()
	thread, other := d.Thread("t", "puppet"), d.Thread("other", "puppet")
	other.Send("a neighbour's words")
	turn := d.Puppet.Turn()
	kept := turn.Ask("c0", "make kept")
	other.AwaitPending("q1")
	other.Do(&contracts.Answer{Request: "q1", Decision: contracts.Allow, Remember: contracts.ScopeProject})
	kept.Outcome()
	turn.End()
	other.RequireEnd("r1", contracts.RunCompleted)

	attachment, err := d.Client.Attach(t.Context(), "t", "notes.txt", strings.NewReader("attached "+leaked))
	require.NoError(t, err)
	message = thread.Do(&contracts.Send{Text: "use " + leaked, Attachments: []contracts.Attachment{attachment}}).Message
	turn = d.Puppet.Turn()
	turn.Say("I will use " + leaked)
	for i, scope := range []contracts.Scope{contracts.ScopeThread, contracts.ScopeProject} {
		call, request := fmt.Sprint("c", i), fmt.Sprint("q", i+1)
		permission := turn.Ask(call, fmt.Sprint("login ", leaked, i))
		thread.AwaitPending(request)
		thread.Do(&contracts.Answer{Header: contracts.Header{Actor: "ana"}, Request: request, Decision: contracts.Allow, Remember: scope})
		permission.Outcome()
		turn.Update(puppet.Result(call, strings.Repeat("x", i*2*contracts.MaxInline)+leaked))
	}
	turn.Say("That is done.")
	turn.EndHaving(70, 7)
	thread.RequireEnd("r1", contracts.RunCompleted)
	// These bring a snapshot, and put a refusal that quotes the secret among the indexed receipts.
	require.Contains(t, thread.Try(&contracts.Remove{Header: contracts.Header{ID: "refused"}, Message: leaked}).Detail, leaked)
	for range 256 {
		thread.Do(new(contracts.Resume))
	}
	snapshots, err := d.JS.KeyValue(t.Context(), "belay_snapshots")
	require.NoError(t, err)
	d.Until("there is a snapshot", func() bool { _, err := snapshots.Get(t.Context(), thread.String()); return err == nil })
	return thread, message
}

// books describes the project's audit and usage.
func books(t *testing.T, d *harness.Deployment) (lines []string) {
	t.Helper()
	var (
		audit contracts.AuditPage
		usage contracts.ProjectUsage
	)
	d.Until("projection answers", func() (ok bool) {
		var errAudit, errUsage error
		audit, errAudit = d.Client.Audit(t.Context(), contracts.AuditQuery{})
		usage, errUsage = d.Client.Usage(t.Context(), contracts.UsageQuery{})
		return errAudit == nil && errUsage == nil
	})
	for _, e := range audit.Entries {
		lines = append(lines, fmt.Sprintln(e.Thread, e.ID, e.Agent, e.ToolKind, e.Outcome, e.By, e.Title))
	}
	return append(lines, fmt.Sprintln(usage.Runs, usage.InputTokens, usage.OutputTokens))
}

var erasedBooks = []string{
	"other q1 puppet execute allowed anonymous make kept\n",
	"t q1 puppet execute allowed ana [erased]\n", "t q2 puppet execute allowed ana [erased]\n", "2 70 7\n",
}

func rebuildProjection(d *harness.Deployment) {
	d.Projection.Stop()
	d.Projection.Wipe()
	d.Projection.Start()
}

func grantTitles(t *testing.T, d *harness.Deployment) (titles []string) {
	t.Helper()
	page, err := d.Client.Grants(t.Context(), contracts.GrantsQuery{})
	require.NoError(t, err)
	for _, g := range page.Grants {
		titles = append(titles, g.Title)
	}
	return titles
}

func TestADeletedThreadsTextIsInNoFileAndItsAuditAndSpendRemain(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{Secured: true})
	thread, _ := leak(t, d)
	// Its copies must go too.
	thread.Do(&contracts.Redact{Events: []uint64{thread.Await("agent.text", harness.Where(func(e *contracts.AgentText) bool { return e.Text == "That is done." })).Seq}})
	thread.Await("thread.redacted")
	require.NoError(t, d.Conn.Publish(contracts.CommandSubject(thread.Ref, contracts.VerbSend), []byte("{"+leaked)))
	d.Until("there is a dead letter", func() bool { return len(d.DeadLetters()) == 1 })
	books(t, d)
	require.GreaterOrEqual(t, len(holders(t, d, leaked)), 6, "the journal, dead letters, grants, objects, the node and projection have it")

	thread.Do(new(contracts.Delete))
	awaitNoHolders(t, d)
	assert.NotEmpty(t, holders(t, d, "a neighbour's words"))
	assert.Equal(t, erasedBooks, books(t, d))
	d.Until("the thread's own grant is gone", func() bool { return len(grantTitles(t, d)) == 2 })
	assert.Equal(t, []string{"make kept", contracts.Erased}, grantTitles(t, d))
	rebuildProjection(d)
	assert.Equal(t, erasedBooks, books(t, d))
}

func TestARedactedTextIsInNoFileAndTheThreadGoesOn(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{})
	thread, message := leak(t, d)
	_, said := d.Belay(t, leaked+"\n", "redact", "t", "--text").RequireExit(2)
	require.Contains(t, said, "Give --yes")
	require.NotEmpty(t, holders(t, d, leaked))
	seq := thread.Get().Seq
	d.Belay(t, leaked, "redact", "t", "--text", leaked, "--yes").RequireExit(2)
	d.Belay(t, "", "redact", "t", leaked, "--yes").RequireExit(7)
	require.Equal(t, seq, thread.Get().Seq, "a secret that is given as an id is not sent")

	d.Belay(t, leaked+"\n", "redact", "t", "--text", "--yes").RequireExit(0)
	awaitNoHolders(t, d)
	d.Belay(t, leaked, "redact", "t", "--text", "--yes").RequireExit(7)
	assert.Equal(t, contracts.CodeNotFound, thread.Try(&contracts.Redact{Message: message}).Code)
	assert.Equal(t, []string{"make kept", contracts.Erased, contracts.Erased}, grantTitles(t, d))

	check := func() {
		assert.Equal(t, erasedBooks, books(t, d))
		assert.Equal(t, contracts.Erased, thread.Get().Title)
		repeat := thread.Try(&contracts.Remove{Header: contracts.Header{ID: "refused"}, Message: leaked})
		assert.Equal(t, []any{contracts.CodeNotFound, contracts.Erased}, []any{repeat.Code, repeat.Detail})
		found, err := d.Client.Search(t.Context(), contracts.SearchQuery{Text: "done"})
		require.NoError(t, err)
		assert.Len(t, found.Hits, 1)
		for after := range thread.Get().Seq {
			page, err := d.Client.Events(t.Context(), "t", contracts.EventsQuery{After: after, Limit: 1})
			require.NoError(t, err)
			require.Equal(t, after+1, page.Events[0].Seq)
		}
	}
	check()
	d.Dispatch.Restart()
	rebuildProjection(d)
	check()

	thread.Send("go on")
	turn := d.Puppet.Turn()
	assert.Contains(t, turn.Text(), "That is done.")
	assert.NotContains(t, turn.Text(), leaked)
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
}
