package console

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// told is the text of a transcript and of the section about the workspace.
func told(t *testing.T, s threadState, story ...contracts.Payload) string {
	t.Helper()
	tr := &transcript{}
	for i, data := range story {
		tr.take([]contracts.Event{{Seq: uint64(i) + 1, Run: "r1", Data: data}})
	}
	p := &page{Regions: map[string][]part{}}
	tr.draw(p, s, nil)
	p.add("transcript", "workspace", "workspace", s)
	require.NoError(t, p.err)
	var all strings.Builder
	for _, drawn := range p.Regions["transcript"] {
		all.WriteString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(string(drawn.HTML), "") + " ")
	}
	return strings.Join(strings.Fields(all.String()), " ")
}

func TestARunHasFiguresOnlyIfTheyAreAllOfIt(t *testing.T) {
	for want, number := range map[string]uint64{"2 files changed +3 −0": 1, "See what changed": 2} {
		at := contracts.Checkpoint{Commit: "c", Number: number}
		assert.Contains(t, told(t, threadState{},
			&contracts.CheckpointTaken{Checkpoint: at, Files: 2, Added: 3},
			&contracts.RunEnded{Outcome: contracts.RunCompleted, Changes: &contracts.Changes{Checkpoint: at}},
		), want)
	}
}

func TestWhatIsNotSavedIsSaid(t *testing.T) {
	text := told(t, threadState{Thread: contracts.Thread{Stays: "the last checkpoint failed"}},
		&contracts.CheckpointFailed{Error: "the disk is full"},
		&contracts.RunEnded{Outcome: contracts.RunCompleted, Changes: &contracts.Changes{Unsaved: "it failed"}},
		&contracts.ThreadRecovered{Proof: contracts.ProofOperator, LeftNode: "n1", Lost: "Ignored files stay behind."},
		&contracts.WorkspaceLost{Node: "n1", Lost: "The folder was gone."},
	)
	for _, want := range []string{"the disk is full", "r1 · not saved", "Ignored files stay behind.", "The folder was gone.", "cannot move to another node: the last checkpoint failed"} {
		assert.Contains(t, text, want)
	}
}

func TestForkIsOfferedOnlyWhereItCanWork(t *testing.T) {
	offered := func(s threadState) bool {
		return strings.Contains(told(t, s, &contracts.RunEnded{Outcome: contracts.RunCompleted}), "Fork from here")
	}
	sender := threadState{May: rights{Send: true}}
	child, inFolder := sender, sender
	child.Child, inFolder.Workspace.Dir = "c1", "/srv/app"
	assert.Equal(t, []bool{true, false, false, false}, []bool{offered(sender), offered(threadState{}), offered(child), offered(inFolder)})
}

func TestACheckpointWithNoFileClaimsNoChange(t *testing.T) {
	at := contracts.Checkpoint{Commit: "c", Number: 1}
	assert.Contains(t, told(t, threadState{},
		&contracts.CheckpointTaken{Checkpoint: at},
		&contracts.RunEnded{Outcome: contracts.RunCompleted, Changes: &contracts.Changes{Checkpoint: at}},
	), "r1 · no files changed")
}
