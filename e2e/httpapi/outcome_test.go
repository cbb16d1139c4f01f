package httpapi

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestAViewerLearnsWhatBecameOfAMessage(t *testing.T) {
	d, as := start(t)
	thread := d.Thread("main", "puppet")
	first := as("sender").command("send", hello)
	turn := d.Puppet.Turn()
	second := as("sender").command("send", `{"text": "then this", "mode": "queue"}`)
	outcome := func(query string) contracts.Outcome {
		return ok[contracts.Outcome](as("viewer").get(mainThread + "/outcome" + query))
	}
	require.Equal(t, contracts.Progress{Stage: contracts.StageRunning, Run: "r1"}, outcome("").Progress)
	require.Equal(t, contracts.StageQueued, outcome("?message="+second.Message).Stage)

	turn.End()
	end := thread.Await("run.ended")
	require.Equal(t, contracts.Progress{
		Message: first.Message, Stage: contracts.StageFinished, Run: "r1", Result: contracts.RunCompleted, FinishedSeq: end.Seq,
	}, outcome("?message="+first.Message).Progress)

	// Await gives the same answer, once there is one.
	d.Puppet.Turn()
	awaited := make(chan contracts.Outcome, 1)
	go func() {
		got, _ := d.Client.AwaitQuiet(t.Context(), "main", contracts.OutcomeQuery{Message: second.Message})
		awaited <- got
	}()
	thread.AwaitStop(thread.Stop())
	got := <-awaited
	require.Equal(t, contracts.RunStopped, got.Result)
	require.Equal(t, outcome("?message="+second.Message), got)

	as("viewer").get(mainThread+"/outcome?message=none").problem(404, "not_found", `no message "none"`)
	as("stranger").get(mainThread+"/outcome").problem(404, "not_found", "no such project")
}
