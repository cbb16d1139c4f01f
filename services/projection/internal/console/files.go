package console

import (
	"github.com/belay-run/belay/contracts"
)

// checkpoints are those that a transcript has come across.
type checkpoints struct {
	// numbers is by commit.
	numbers map[string]uint64
	last    *contracts.CheckpointTaken
}

// figures returns the checkpoint that is all of some changes, or nil. A child that
// shares the workspace can take checkpoints in between, whose figures do not add up.
func (c checkpoints) figures(changes *contracts.Changes) *contracts.CheckpointTaken {
	if changes == nil || c.last == nil || c.last.Commit != changes.Commit {
		return nil
	}
	if from, known := c.numbers[changes.From]; !known || from+1 != changes.Number {
		return nil
	}
	return c.last
}

// enterFiles adds what an event says about the workspace.
func (t *transcript) enterFiles(e contracts.Event) {
	var at contracts.Checkpoint
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		if data.Fork != nil {
			t.add("forked", e)
		}
	case *contracts.WorkspacePrepared:
		if at = data.Checkpoint; at != (contracts.Checkpoint{}) {
			t.add("prepared", e)
		}
	case *contracts.SetupOutput:
		if data.Command != "" {
			t.add("setup", e).Detail = data.Command
		}
		t.continued("setup", e).Text += data.Text
	case *contracts.CheckpointTaken:
		if at, t.checkpoints.last = data.Checkpoint, data; e.Run == "" && data.Files > 0 {
			t.add("saved", e)
		}
	case *contracts.RunEnded:
		t.add("ended", e).Figures = t.checkpoints.figures(data.Changes)
		if data.Changes != nil {
			at = data.Changes.Checkpoint
		}
	case *contracts.ChildEnded:
		if data.Diff != nil {
			t.add("patch", e)
		}
	}
	t.checkpoints.numbers[at.Commit] = at.Number
}

// forkName is a suggestion that fits a name's limit.
func forkName(thread, run string) string {
	return thread[:min(len(thread), contracts.MaxName-len(run)-1)] + "-" + run
}
