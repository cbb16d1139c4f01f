package story

import (
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// describeWorkspace is the part of describe for a thread's files, and for where they are kept.
func describeWorkspace(e contracts.Event) entry {
	switch d := e.Data.(type) {
	case *contracts.WorkspacePrepared:
		if d.Inexact != "" {
			return entry{news, screen.Red, fmt.Sprintf("the files differ from checkpoint %d", d.Number), d.Inexact}
		}
		head := "workspace prepared" + clause(" at ", short(d.Base))
		if d.Commit != "" {
			head += fmt.Sprintf(", with the files of checkpoint %d", d.Number)
		}
		return entry{background, screen.Dim, head, ""}
	case *contracts.WorkspaceLost:
		return entry{news, screen.Red, "the files are back at the last checkpoint", d.Lost}
	case *contracts.CheckpointTaken:
		return checkpointTaken(e.Run, d)
	case *contracts.SaveRequested:
		return entry{background, screen.Dim, "node " + d.Node + " is asked to save the folder" + clause(" by ", e.Actor), ""}
	case *contracts.SaveEnded:
		if d.Unsaved != "" {
			return entry{news, screen.Red, "not all work is saved", d.Unsaved}
		}
		return entry{background, screen.Dim, "all work is saved, and was read back", ""}
	case *contracts.WorkDiscarded:
		return entry{news, screen.Yellow, "what cannot be saved is given up" + clause(" by ", e.Actor), d.Unsaved}
	case *contracts.RewindRequested:
		return entry{background, screen.Bold, "rewind " + d.Rewind + " to " + Point(d.RewindPoint) + " requested" + clause(" by ", e.Actor), ""}
	case *contracts.ThreadRewound:
		head := fmt.Sprintf("rewound (%s): the files and the conversation are those of %s", d.Rewind, Point(d.RewindPoint))
		return entry{news, screen.Bold, head, clause("Not all is as it was then: ", d.Unsaved)}
	case *contracts.RewindFailed:
		return entry{news, screen.Red, "rewind " + d.Rewind + " did not happen", d.Error}
	case *contracts.CheckpointFailed:
		return entry{news, screen.Red, "the files are not saved", d.Error}
	case *contracts.ThreadMoved:
		return entry{news, screen.Yellow, "left node " + d.LeftNode + clause(": ", d.Reason), clause("Given up: ", d.Lost)}
	case *contracts.ThreadArchived:
		return entry{news, screen.Dim, "archived" + clause(" by ", e.Actor) + clause(": ", d.Reason), ""}
	case *contracts.ThreadUnarchived:
		return entry{news, screen.Dim, "unarchived" + clause(" by ", e.Actor), ""}
	case *contracts.RedactionRequested:
		return entry{background, screen.Dim, "redaction " + d.ID + " requested" + clause(" by ", e.Actor), ""}
	case *contracts.ThreadRedacted:
		return entry{news, screen.Yellow, "redacted (" + d.ID + "): " + wording.Events(d.Events), ""}
	case *contracts.ThreadDeleted:
		return entry{news, screen.Red, "deleted" + clause(" by ", e.Actor) + clause(": ", d.Reason), ""}
	default:
		return entry{}
	}
}

// checkpointTaken leaves a run's figures to runChanges: it may have more checkpoints.
func checkpointTaken(run string, d *contracts.CheckpointTaken) entry {
	head, figures := fmt.Sprintf("checkpoint %d", d.Number), Tally(d.Files, d.Added, d.Removed)
	switch {
	case d.Files > 0 && run == "":
		head += ", between runs: " + figures
	case d.Files > 0 && d.Found:
		head += ", outside the run, by setup or a person: " + figures
	case d.Omitted == "":
		return entry{}
	default:
		return entry{news, screen.Red, head + " leaves out", d.Omitted}
	}
	if d.Omitted != "" {
		return entry{news, screen.Red, head + ", and leaves out", d.Omitted}
	}
	return entry{news, screen.Dim, head, ""}
}

// runChanges is the line with what a run that has ended changed. It has figures only
// if they are those of the run's diff.
func runChanges(e contracts.Event, changes *contracts.Changes, figures *contracts.CheckpointTaken) entry {
	switch {
	case changes == nil || changes.Empty():
		return entry{}
	case figures == nil:
		return entry{news, screen.Dim, fmt.Sprintf("checkpoint %d: see belay diff THREAD%s --run %s --stat", changes.Number, clause(" --child ", e.Child), e.Run), ""}
	}
	return entry{news, screen.Dim, fmt.Sprintf("checkpoint %d: %s", changes.Number, Tally(figures.Files, figures.Added, figures.Removed)), ""}
}

// Point words where a rewind leads.
func Point(p contracts.RewindPoint) string {
	if p.Undoes != "" {
		return "the moment before rewind " + p.Undoes
	}
	return "the end of " + p.To
}

func created(d *contracts.ThreadCreated) entry {
	w := d.Workspace
	settings := d.Settings(d.Plan)
	head := "thread created for " + wording.Settings(settings) + clause(" in ", w.Dir) + clause(" in a checkout of ", w.Repo) + clause(" at ", w.Ref)
	if d.Fork == nil {
		return entry{background, screen.Dim, head, ""}
	}
	head += fmt.Sprintf(", as a fork of %s after %s", d.Fork.Thread, d.Fork.Run)
	return entry{background, screen.Dim, head, clause("Its files may be older than that: ", d.Fork.Unsaved)}
}

func childEnded(d *contracts.ChildEnded, child string) entry {
	head := "ended: " + wording.Outcome(d.Outcome, d.Cause)
	if d.Diff != nil {
		head += ", with a diff (belay diff THREAD --child " + child + ")"
	}
	return entry{news, tone(d.Outcome == contracts.ChildCompleted), head, d.Error}
}

// Tally words the size of a change.
func Tally(files, added, removed int) string {
	switch files {
	case 0:
		return "no file changed"
	case 1:
		return fmt.Sprintf("1 file changed, +%d -%d", added, removed)
	}
	return fmt.Sprintf("%d files changed, +%d -%d", files, added, removed)
}

func short(commit string) string { return commit[:min(len(commit), 12)] }
