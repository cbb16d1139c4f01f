package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestBelayRunStaysForABackgroundCommand(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "hello").End()
	thread.Await("run.ended")

	run := d.Belay(t, "", "run", "--thread=main", "build")
	agent := d.Puppet.Turn()
	agent.Say("it is under way")
	agent.Background("make")
	agent.End()
	run.AwaitNote("in the background (make)")
	pickUp := d.Belay(t, "", "run", "--thread=main", "--json")
	pickUp.AwaitNote("in the background (make)")

	agent.Background()
	agent.Wake()
	agent.Say("the build has failed")
	agent.Rest()
	reply, _ := run.RequireExit(0)
	require.Equal(t, "it is under way\nthe build has failed\n", reply)
	events, _ := pickUp.RequireExit(0)
	require.Regexp(t, `"outcome":"completed","exit":0,"answer":"the build has failed",.*\n$`, events)
}

func TestBelayRunAndSendFollowAMessageThroughAUsageLimit(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "hello").End()
	thread.Await("run.ended")
	const limit, note = "You have hit your usage limit.", "the thread goes on at"

	send := d.Belay(t, "", "send", "main", "--wait", "work")
	d.Puppet.Turn().Fail(limit)
	send.AwaitNote(note)
	pickUp := d.Belay(t, "", "run", "--thread=main", "--json")
	pickUp.AwaitNote(note)
	thread.Do(&contracts.Resume{})
	agent := d.Puppet.Turn()
	agent.Say("done")
	agent.EndHaving(7, 5)
	reply, _ := send.RequireExit(0)
	require.Equal(t, "done\n", reply)
	events, _ := pickUp.RequireExit(0)
	require.Regexp(t, `"outcome":"completed","exit":0,"answer":"done",.*"usage":\{"runs":1,"input_tokens":7,"output_tokens":5.*\n$`, events)

	run := d.Belay(t, "", "run", "--thread=main", "more")
	d.Puppet.Turn().Fail(limit)
	run.AwaitNote(note)
	thread.Stop()
	run.RequireExit(4)
}
