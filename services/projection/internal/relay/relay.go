// Package relay gets for the HTTP API and the console what the read models lack:
// which nodes a thread waits for, and the content of its changes.
package relay

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/pkg/client"
)

// dispatchWithin is how long dispatch has to say what a thread waits for.
const dispatchWithin = 2 * time.Second

// AddAbsences asks dispatch why a thread or one under it does not start, and which of
// its folders wait for a node that is gone. Without an answer, they are just slow.
func AddAbsences(ctx context.Context, conn *nats.Conn, t *contracts.Thread) {
	starting := func(c contracts.Child) bool { return c.Status == contracts.StatusStarting }
	removing := t.Status == contracts.StatusArchived && t.Workspace.Dir == ""
	waiting := func(f contracts.Folder) bool { return f.Saving || removing }
	starts := t.Status == contracts.StatusStarting || slices.ContainsFunc(t.Children, starting)
	if !starts && !slices.ContainsFunc(t.Folders, waiting) {
		return
	}
	dispatch, err := client.New(conn, t.Project)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dispatchWithin)
	defer cancel()
	current, _ := dispatch.GetChild(ctx, t.Thread, t.Child)
	t.WaitsFor = current.WaitsFor
	for i, f := range t.Folders {
		away := func(now contracts.Folder) bool { return now.Away && now.Child == f.Child }
		t.Folders[i].Away = slices.ContainsFunc(current.Folders, away)
	}
}

// gitWithin is how long a diff or an export may last.
const gitWithin = 10 * time.Minute

// Git runs a job that starts git and puts checkpoints on the disk, once it has a slot.
func Git(ctx context.Context, pools admission.Pools, job func(context.Context) error) error {
	release, err := pools.Diffs.Take(ctx, 1)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, gitWithin)
	defer cancel()
	return job(ctx)
}
