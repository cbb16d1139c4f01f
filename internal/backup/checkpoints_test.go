package backup

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestEachWorkspaceHasItsOwnLatestCheckpoint(t *testing.T) {
	at := func(commit string, number uint64) contracts.Checkpoint {
		return contracts.Checkpoint{Commit: commit, Number: number}
	}
	l := latest{"": new(contracts.Checkpoint)}
	for _, e := range []contracts.Event{
		{Data: &contracts.ThreadCreated{Fork: &contracts.ForkPoint{Checkpoint: at("forked", 1)}}},
		{Child: "c1", Data: &contracts.ChildCreated{}},
		{Child: "c2", Data: &contracts.ChildCreated{Parent: "c1", Checkout: true}},
		{Child: "c3", Data: &contracts.ChildCreated{Checkout: true}},
		{Child: "c3", Data: &contracts.CheckpointTaken{Checkpoint: at("own", 2)}},
		{Data: &contracts.ThreadRewound{RewindPoint: contracts.RewindPoint{Checkpoint: at("rewound", 3)}}},
		{Child: "c1", Data: &contracts.WorkspacePrepared{Checkpoint: at("overtaken", 1)}},
	} {
		l.enter(e)
	}
	require.Equal(t, latest{"": new(at("rewound", 3)), "c1": new(at("rewound", 3)), "c2": new(at("forked", 1)), "c3": new(at("own", 2))}, l)
}
