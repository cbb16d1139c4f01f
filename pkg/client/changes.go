package client

import (
	"context"
	"io"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/checkpoint"
)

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

// Gaps returns what Patch or Bundle cannot carry of the changes.
func (c *Client) Gaps(ctx context.Context, thread string, changes contracts.Changes) (checkpoint.Gaps, error) {
	return checkpoint.GapsOf(ctx, c.checkpoints(thread, changes), changes.Checkpoint)
}

// Bundle writes what Patch does as a git bundle, with the agent's commits on the
// branch belay/THREAD, and one more for what is uncommitted.
func (c *Client) Bundle(ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error {
	switch {
	case changes.Node != "":
		return contracts.Refuse(contracts.CodeUnsupported, "thread %s works in a folder, so no clone has the commit that a bundle would build on: export a patch", thread)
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
