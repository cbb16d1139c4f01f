package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
)

const (
	readingObjects = jetstream.DefaultAPIPrefix + "STREAM.MSG.GET.OBJ_"
	findingStreams = jetstream.DefaultAPIPrefix + "STREAM.INFO."
)

// Attach uploads a file or an image, for a message to the thread, which need not exist
// yet. It is removed if no message names it within 24 hours.
func (c *Client) Attach(ctx context.Context, thread, name string, r io.Reader) (_ contracts.Attachment, err error) {
	ref, err := c.ref(thread)
	if err != nil {
		return contracts.Attachment{}, err
	}
	// If dispatch cannot say, the upload goes ahead, and is swept if it must be.
	_, err = c.Get(ctx, thread)
	if refusedAs(err, contracts.CodeDeleted) {
		return contracts.Attachment{}, err
	}
	data, err := io.ReadAll(io.LimitReader(r, contracts.MaxAttachment+1))
	if err != nil {
		return contracts.Attachment{}, fmt.Errorf("read %s: %w", name, err)
	}
	if len(data) > contracts.MaxAttachment {
		return contracts.Attachment{}, contracts.Refuse(contracts.CodeTooLarge,
			"%s is larger than %d MiB: put it in the workspace instead", name, contracts.MaxAttachment>>20)
	}
	creatingStore := contracts.APISubject(ref, contracts.VerbStore)
	ctx, explain := c.refusals.guard(ctx, "$O.", readingObjects, findingStreams, creatingStore)
	defer explain(&err)
	stored, err := blob.Offer(ctx, c.js, ref, data, c.admission(ctx))
	return contracts.Attachment{Object: stored.Object, Name: name}, err
}

// Open reads an attachment, or an input or output that was stored aside.
func (c *Client) Open(ctx context.Context, object string) (_ io.ReadCloser, err error) {
	// The reader outlives this call, and so cannot have the guard's context.
	guarded, explain := c.refusals.guard(ctx, readingObjects)
	defer explain(&err)
	found, err := blob.Find(guarded, c.js, c.project, object)
	if errors.Is(err, blob.ErrNotFound) {
		return nil, contracts.Refuse(contracts.CodeNotFound, "project %s has no object %q", c.project, object)
	}
	if err != nil {
		return nil, err
	}
	return found.Open(ctx), nil
}

// admission returns the check that keeps an upload from the room that work under way needs.
// An upload goes straight to NATS, so it does not wait for a dispatch that is away.
func (c *Client) admission(ctx context.Context) func(left int) error {
	answers := true
	return func(left int) error {
		if !answers {
			return nil
		}
		ctx, explain := c.refusals.guard(ctx, bus.RoomSubject)
		room, err := bus.AskRoom(ctx, c.conn)
		explain(&err)
		answers = err == nil
		after := room.Usage
		after.Used += int64(left)
		if after.Past(bus.WorkMark) {
			return contracts.Refuse(contracts.CodeBusy,
				"the store, %s, has no room for this upload: %s", room.Usage, room.Remedy())
		}
		return nil
	}
}

// Changes finds what has changed in a thread's workspace. Diff, Patch and Bundle
// spell that out, and need the git program.
func (c *Client) Changes(ctx context.Context, thread string, q contracts.ChangesQuery) (contracts.Changes, error) {
	return aboutThread[contracts.Changes](ctx, c, thread, contracts.VerbChanges, q)
}

// Diff writes the changes for people to read. It only names binary files.
func (c *Client) Diff(ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error {
	return checkpoint.Diff(ctx, w, c.checkpoints(thread, changes), changes)
}

// Stat lists the files that Diff shows, with the lines added and removed.
func (c *Client) Stat(ctx context.Context, thread string, changes contracts.Changes) ([]contracts.FileChange, error) {
	return checkpoint.Stat(ctx, c.checkpoints(thread, changes), changes)
}

// Patch writes all that leads from the workspace's base to the end of the changes,
// for git apply.
func (c *Client) Patch(ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error {
	changes.From = ""
	return checkpoint.Patch(ctx, w, c.checkpoints(thread, changes), changes)
}

// Gaps are what a workspace has, and an export of it cannot carry.
type Gaps struct {
	// LFS counts the files of Git LFS that the agent made. An export has their pointers.
	LFS int
	// Submodules are those with work of the agent's, which a bundle lacks.
	Submodules []string
	// Conflicts is set in the midst of a merge or a rebase. An export has their markers.
	Conflicts bool
}

// Gaps returns what Patch or Bundle cannot carry of the changes.
func (c *Client) Gaps(ctx context.Context, thread string, changes contracts.Changes) (Gaps, error) {
	gaps, err := checkpoint.GapsOf(ctx, c.checkpoints(thread, changes), changes.Checkpoint)
	return Gaps(gaps), err
}

// Bundle writes what Patch does as a git bundle, with the agent's commits on the
// branch belay/THREAD, and one more for what is uncommitted.
func (c *Client) Bundle(ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error {
	switch {
	case changes.Node != "":
		return contracts.Refuse(contracts.CodeUnsupported,
			"thread %s works in a folder, so no clone has the commit that a bundle would build on: export a patch",
			thread)
	case changes.Commit == "":
		return contracts.Refuse(contracts.CodeNotFound, "thread %s has changed no file, and a bundle cannot be empty", thread)
	}
	return checkpoint.Bundle(ctx, w, c.checkpoints(thread, changes), changes.Checkpoint, "belay/"+thread)
}

func (c *Client) checkpoints(thread string, changes contracts.Changes) checkpoint.Source {
	if changes.Node == "" {
		return blob.Checkpoints{JS: c.js, Ref: contracts.Ref{Project: c.project, Thread: thread}}.Open
	}
	return checkpoint.InParts(func(ctx context.Context, query contracts.PartQuery) (contracts.Part, error) {
		return aboutThread[contracts.Part](ctx, c, thread, contracts.VerbCheckpoint, query)
	})
}
