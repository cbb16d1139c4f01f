package scenarios

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
)

// listThreads returns the names in the list for a status. Projection is busy while it is far behind.
func listThreads(t *testing.T, d *harness.Deployment, status contracts.Status) (names []string) {
	t.Helper()
	d.Until("projection has caught up", func() bool {
		page, err := d.Client.Threads(t.Context(), contracts.ThreadsQuery{Status: status})
		if no, refused := errors.AsType[*contracts.Refusal](err); refused && no.Code == contracts.CodeBusy {
			return false
		}
		require.NoError(t, err)
		for _, thread := range page.Threads {
			names = append(names, thread.Thread)
		}
		return true
	})
	return names
}

// awaitThreads waits until the list for a status has just those threads.
func awaitThreads(t *testing.T, d *harness.Deployment, status contracts.Status, names ...string) {
	t.Helper()
	d.Until("the list has "+strings.Join(names, ", "), func() bool { return slices.Equal(listThreads(t, d, status), names) })
}

// onDisk returns the paths of a node's that have a thread's name in them.
func onDisk(node *harness.Service, thread *harness.Thread) (paths []string) {
	_ = fs.WalkDir(os.DirFS(node.Data), ".", func(path string, _ fs.DirEntry, _ error) error { // The node may be removing them.
		if strings.Contains(path, "/"+thread.Thread+"-") {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestArchiveFreesTheDiskAndUnarchiveRestoresTheFiles(t *testing.T) {
	d, thread := startInRepository(t, "")
	old := begin(d, thread, "first")
	require.Equal(t, contracts.CodeBusy, thread.Try(new(contracts.Archive)).Code)
	endWith(old, "done: first")
	thread.RequireEnd("r1", contracts.RunCompleted)
	harness.Sh(t, old.Dir, everyKind) // Only the checkpoint of the teardown has this.
	files := harness.Files(t, old.Dir)
	require.NotEmpty(t, onDisk(d.Node, thread))

	thread.Do(new(contracts.Archive))
	d.Until("the disk is free, but for two notes", func() bool {
		return !slices.ContainsFunc(onDisk(d.Node, thread), func(path string) bool {
			return !strings.Contains(path, "/seen/") && !strings.Contains(path, "/sessions/")
		})
	})
	require.False(t, old.Alive())
	require.Equal(t, contracts.StatusArchived, thread.Get().Status)
	require.Equal(t, contracts.CodeArchived, thread.Try(&contracts.Send{Text: "hello"}).Code)
	thread.AwaitStop(thread.Stop())
	require.Equal(t, files, exported(t, thread))
	awaitThreads(t, d, contracts.StatusArchived, "main")
	awaitThreads(t, d, "")

	thread.Do(new(contracts.Unarchive))
	turn := converse(t, d, thread, "r2", "second")
	require.Equal(t, files, harness.Files(t, turn.Dir))
	requireTold(t, turn, "> done: first")
	awaitThreads(t, d, "", "main")
}

// traces returns how many messages each subject has that names a thread, in any stream.
func traces(d *harness.Deployment, thread *harness.Thread) map[string]uint64 {
	found := map[string]uint64{}
	for _, stream := range d.Streams() {
		for subject, count := range stream.Subjects {
			if strings.Contains(subject+".", "."+thread.Thread+".") {
				found[subject] = count
			}
		}
	}
	return found
}

func isMarker(t *testing.T, d *harness.Deployment, subject string) bool {
	t.Helper()
	tokens := strings.Split(subject, ".")
	if tokens[0] != "$KV" || tokens[1] == bus.BucketReceipts {
		return false
	}
	stored, err := bus.Over(d.JS).Last(t.Context(), "KV_"+tokens[1], subject)
	require.NoError(t, err)
	return len(stored.Data) == 0
}

func awaitErased(d *harness.Deployment, thread *harness.Thread) {
	d.Until("its objects and folders are gone, and no work is left", func() bool {
		// The copy of a command that was sent again has the erasure issued again.
		left := fmt.Sprint(traces(d, thread))
		return !strings.Contains(left, "belay.inbox") && !strings.Contains(left, "belay.work") && len(thread.Objects())+len(onDisk(d.Node, thread)) == 0
	})
}

func TestDeleteLeavesOnlyATombstone(t *testing.T) {
	const secret = "the secret plan"
	d, neighbour := startInRepository(t, "")
	thread := d.Thread("doomed", "puppet")
	thread.Setup = neighbour.Setup
	kept := edit(t, d, neighbour, "work", everyKind)

	attachment, err := d.Client.Attach(t.Context(), thread.Thread, "plan.txt", strings.NewReader(secret))
	require.NoError(t, err)
	first := &contracts.Send{Header: contracts.Header{ID: "m1"}, Text: secret, Attachments: []contracts.Attachment{attachment}}
	thread.Do(first)
	turn := d.Puppet.Turn()
	harness.Sh(t, turn.Dir, everyKind)
	ask := turn.Ask("c1", "make "+secret)
	thread.AwaitPending("q1")
	thread.Do(&contracts.Answer{Request: "q1", Decision: contracts.Allow, Remember: contracts.ScopeThread})
	require.Equal(t, "allow", ask.Outcome())
	require.NoError(t, d.Conn.Publish(contracts.CommandSubject(thread.Ref, contracts.VerbSend), []byte("{"+secret)))
	// Enough commits for a snapshot, and with it for receipts outside the journal.
	for range 256 {
		require.Equal(t, contracts.CodeBusy, thread.Try(new(contracts.Delete)).Code)
	}
	requireStopped(t, thread, thread.Stop())
	for _, store := range []string{"snapshots", "receipts", "grants", "belay.dead"} {
		d.Until(store+" has a trace of it", func() bool { return strings.Contains(fmt.Sprint(traces(d, thread)), store) })
	}

	remove := &contracts.Delete{Header: contracts.Header{ID: "d1"}}
	receipt := thread.Do(remove)
	awaitThreads(t, d, "", "main")
	awaitErased(d, thread)
	for range 2 {
		require.Equal(t, contracts.CodeDeleted, thread.Try(first).Code)
		require.Equal(t, receipt, thread.Do(remove))
		_, err = d.Client.Get(t.Context(), thread.Thread)
		require.ErrorContains(t, err, "was deleted")
		d.Dispatch.Restart()
	}
	awaitErased(d, thread)
	events := d.Thread(thread.Thread, "").Events()
	require.Len(t, events, 1)
	require.IsType(t, new(contracts.ThreadDeleted), events[0].Data)
	left := traces(d, thread)
	// A key's marker of removal keeps a crash or a late write from bringing it back.
	maps.DeleteFunc(left, func(subject string, _ uint64) bool { return isMarker(t, d, subject) })
	require.Equal(t, map[string]uint64{"belay.events.default.doomed": 3}, left, "the tombstone, the audit and the spend")
	require.Empty(t, streamsWith(t, d, secret))
	require.Equal(t, harness.Files(t, kept.Dir), exported(t, neighbour))
}

func TestDeleteEndsAWarmAgentFirstAndKeepsItsReceipt(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	background := turn.Shell("sleep 600")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	remove := &contracts.Delete{Header: contracts.Header{ID: "d1", Actor: "ann"}}
	receipt := thread.Do(remove)
	require.Equal(t, "ann", thread.Await("thread.deleted").Actor)
	require.False(t, background.Alive())
	awaitErased(d, thread)
	d.Dispatch.Restart()
	require.Equal(t, receipt, thread.Do(remove))
	require.Equal(t, contracts.CodeDeleted, thread.Try(new(contracts.Delete)).Code)
}

// streamsWith returns the subjects of all stored messages that contain a text.
func streamsWith(t *testing.T, d *harness.Deployment, text string) (subjects []string) {
	t.Helper()
	for name := range d.Streams() {
		stream, err := d.JS.Stream(t.Context(), name)
		require.NoError(t, err)
		for seq := uint64(1); ; {
			msg, err := stream.GetMsg(t.Context(), seq, jetstream.WithGetMsgSubject(">"))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				break
			}
			require.NoError(t, err)
			if seq = msg.Sequence + 1; strings.Contains(string(msg.Data), text) {
				subjects = append(subjects, msg.Subject)
			}
		}
	}
	return subjects
}

func TestALostNodeThatReturnsLeavesNothingOfAThreadThatWasDeleted(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	harness.Sh(t, begin(d, thread, "work").Dir, "echo private >notes")
	d.Node.Freeze()
	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.Equal(t, contracts.CodeBusy, thread.Try(new(contracts.Delete)).Code)
	thread.Do(new(contracts.Recover))
	thread.Do(new(contracts.Delete))
	d.Until("its journal is erased", func() bool { return len(d.Thread(thread.Thread, "").Events()) == 1 })

	// Without dispatch, the node cannot hear in time that it has lost the thread. Nor could it get a store.
	require.NoError(t, blob.Create(t.Context(), d.JS, thread.Project))
	d.Dispatch.Freeze()
	d.Node.Thaw()
	d.Until("it has stored its last checkpoint", func() bool { return len(thread.Objects()) > 0 })
	d.Dispatch.Thaw()
	awaitErased(d, thread)
}

func TestNeitherArchiveNorDeleteTouchesAFolderThatASenderNamed(t *testing.T) {
	d, thread := startInFolder(t)
	dir := edit(t, d, thread, "work", everyKind).Dir
	files := harness.Files(t, dir)
	thread.Do(new(contracts.Archive))
	thread.Await("environment.released")
	require.Contains(t, thread.Diff("r1"), "+two\n")
	require.NotEmpty(t, onDisk(d.Node, thread))

	thread.Do(new(contracts.Delete))
	awaitErased(d, thread)
	require.Equal(t, files, harness.Files(t, dir))
	require.Equal(t, "first", harness.Sh(t, dir, "git log --format=%s"))
}

func TestRetentionArchivesAndDeletesByAgeButSparesOpenWork(t *testing.T) {
	d, unused := start(t, harness.Options{Config: parking + "retention: {archive_after: 1s, delete_after: 4s}"})
	paused, queued, scheduled, running := d.Thread("paused", "puppet"), d.Thread("queued", "puppet"), d.Thread("scheduled", "puppet"), d.Thread("running", "puppet")
	pauseOn(t, d, paused, "make")
	begin(d, queued, "work")
	queued.Send("later")
	requireStopped(t, queued, queued.Stop())
	schedule(scheduled, "wake up", contracts.Timing{Cron: "@every 24h"})
	begin(d, running, "work")

	// It is the youngest, so the others have been as old when it goes.
	dir := edit(t, d, unused, "work", "touch notes").Dir
	requireStopped(t, unused, unused.Stop())
	require.Contains(t, harness.Await[*contracts.ThreadArchived](unused).Reason, "retention.archive_after")
	awaitGone(d, dir)
	require.Contains(t, harness.Await[*contracts.ThreadDeleted](unused).Reason, "retention.delete_after")
	awaitErased(d, unused)

	for _, thread := range []*harness.Thread{paused, queued, scheduled, running} {
		require.Empty(t, harness.All[*contracts.ThreadArchived](thread), thread.Thread)
		require.Empty(t, harness.All[*contracts.ThreadDeleted](thread), thread.Thread)
	}
}
