package conversation

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
)

func at(number uint64) contracts.Checkpoint {
	return contracts.Checkpoint{Commit: fmt.Sprint("c", number), Number: number}
}

func TestARunHasFiguresOnlyIfOneCheckpointIsAllOfIt(t *testing.T) {
	type events = []contracts.Event
	var missed contracts.Event
	started := contracts.Event{Data: &contracts.RunStarted{}}
	taken := func(child string, number uint64, files int) contracts.Event {
		return contracts.Event{Child: child, Data: &contracts.CheckpointTaken{Checkpoint: at(number), Files: files}}
	}
	found := contracts.Event{Data: &contracts.CheckpointTaken{Checkpoint: at(5), Files: 9, Found: true}}
	rewound := contracts.Event{Data: &contracts.ThreadRewound{RewindPoint: contracts.RewindPoint{Checkpoint: contracts.Checkpoint{Commit: "c1", Number: 5}}}}
	for name, c := range map[string]struct {
		events events
		from   string
		files  int
	}{
		"the reader began with the run":          {events{started, taken("", 6, 2)}, "c5", 2},
		"a person changed files first":           {events{started, found, taken("", 6, 2)}, "c5", 2},
		"the checkpoint was repeated":            {events{started, taken("", 6, 2), taken("", 6, 0)}, "c5", 2},
		"events were missed, and numbers tell":   {events{taken("", 5, 1), started, missed, taken("", 6, 2)}, "c5", 2},
		"a rewind numbered its target anew":      {events{taken("", 1, 1), rewound, started, missed, taken("", 6, 2)}, "c1", 2},
		"a child took one too":                   {events{started, taken("c1", 5, 1), taken("", 6, 2)}, "c4", 0},
		"a child took the only one":              {events{taken("", 5, 1), started, taken("c1", 6, 2)}, "c5", 0},
		"a child's may be among what was missed": {events{started, missed, taken("", 6, 2)}, "c4", 0},
		"the run changed nothing":                {events{taken("", 6, 2), started}, "c6", 0},
	} {
		var (
			fold    Fold
			figures *contracts.CheckpointTaken
		)
		ended := contracts.Event{Data: &contracts.RunEnded{Changes: &contracts.Changes{From: c.from, Checkpoint: at(6)}}}
		for i, e := range append(c.events, ended) {
			if e.Data != nil {
				e.Seq = uint64(i) + 1
				end, _ := fold.Add(e).Part.(RunEnd)
				figures = end.Figures
			}
		}
		if c.files == 0 {
			assert.Nil(t, figures, name)
		} else if assert.NotNil(t, figures, name) {
			assert.Equal(t, c.files, figures.Files, name)
		}
	}
}
