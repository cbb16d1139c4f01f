package story

import (
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// describeWorkspace is the part of describe for a thread's files, and for where they are kept.
func describeWorkspace(e contracts.Event) entry {
	switch d := e.Data.(type) {
	case *contracts.WorkspacePrepared:
		head := "workspace prepared" + clause(" at ", short(d.Base))
		if d.Commit != "" {
			head += fmt.Sprintf(", with the files of checkpoint %d", d.Number)
		}
		return entry{background, screen.Dim, head, ""}
	case *contracts.WorkspaceLost:
		return entry{news, screen.Red, "the files are back at the last checkpoint", d.Lost}
	case *contracts.CheckpointTaken:
		return entry{news, screen.Dim, fmt.Sprintf("checkpoint %d: %s", d.Number, Tally(d.Files, d.Added, d.Removed)), ""}
	case *contracts.CheckpointFailed:
		return entry{news, screen.Red, "the files are not saved", d.Error}
	case *contracts.ThreadMoved:
		return entry{news, screen.Yellow, "left node " + d.LeftNode + clause(": ", d.Reason), ""}
	case *contracts.ThreadArchived:
		return entry{news, screen.Dim, "archived" + clause(" by ", e.Actor) + clause(": ", d.Reason), ""}
	case *contracts.ThreadUnarchived:
		return entry{news, screen.Dim, "unarchived" + clause(" by ", e.Actor), ""}
	case *contracts.ThreadDeleted:
		return entry{news, screen.Red, "deleted" + clause(" by ", e.Actor) + clause(": ", d.Reason), ""}
	default:
		return entry{}
	}
}

func created(d *contracts.ThreadCreated) entry {
	w := d.Workspace
	head := "thread created for " + d.Agent + clause(" in ", w.Dir) + clause(" in a checkout of ", w.Repo) + clause(" at ", w.Ref)
	if d.Fork == nil {
		return entry{background, screen.Dim, head, ""}
	}
	head += fmt.Sprintf(", as a fork of %s after %s", d.Fork.Thread, d.Fork.Run)
	return entry{background, screen.Dim, head, clause("Its files may be older than that: ", d.Fork.Unsaved)}
}

func childEnded(d *contracts.ChildEnded, child string) entry {
	head := "ended: " + string(d.Outcome)
	if d.Diff != nil {
		head += ", with a diff (belay diff THREAD --child " + child + ")"
	}
	return entry{news, tone(d.Outcome == contracts.ChildCompleted), head, d.Error}
}

// Tally words the size of a change.
func Tally(files, added, removed int) string {
	if files == 1 {
		return fmt.Sprintf("1 file changed, +%d -%d", added, removed)
	}
	return fmt.Sprintf("%d files changed, +%d -%d", files, added, removed)
}

func short(commit string) string { return commit[:min(len(commit), 12)] }
