package console

import (
	"github.com/belay-run/belay/contracts"
)

// enterFiles adds what an event says about the workspace. The end of a run has figures if they are known.
func (t *transcript) enterFiles(e contracts.Event, figures *contracts.CheckpointTaken) {
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		if data.Fork != nil {
			t.add("forked", e)
		}
	case *contracts.WorkspacePrepared:
		if data.Checkpoint != (contracts.Checkpoint{}) {
			t.add("prepared", e)
		}
	case *contracts.SetupOutput:
		if data.Command != "" {
			t.add("setup", e).Detail = data.Command
		}
		t.continued("setup", e).Text += data.Text
	case *contracts.CheckpointTaken:
		if (data.Found || e.Run == "") && data.Files > 0 {
			t.add("saved", e)
		}
	case *contracts.RunEnded:
		t.add("ended", e).Figures = figures
	case *contracts.ThreadRewound:
		t.add("rewound", e)
	case *contracts.ChildEnded:
		if data.Diff != nil {
			t.add("patch", e)
		}
	}
}

// forkName is a suggestion that fits a name's limit.
func forkName(thread, run string) string {
	return thread[:min(len(thread), contracts.MaxName-len(run)-1)] + "-" + run
}
