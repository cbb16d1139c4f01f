package scenarios

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAFollowUpStartsOnlyAfterTheShellIsDead(t *testing.T) {
	for _, mode := range []contracts.Mode{contracts.ModeRestart, contracts.ModeSteer} {
		t.Run(string(mode), func(t *testing.T) {
			d, thread := start(t, harness.Options{Puppet: puppet.Traits{Resume: true}})
			require.True(t, runLongCommand(thread, begin(d, thread, "work")).Alive())

			thread.SendAs(mode, "instead")
			require.True(t, complete(t, d, thread, "r2", "instead").Alone, "the first agent and its shell were dead")
			require.Empty(t, thread.RequireEnd("r1", contracts.RunRestarted).Error)
			require.Empty(t, thread.RequireEnd("r2", contracts.RunCompleted).Error)
			require.Equal(t, "done: instead", thread.Reply("r2"))
			require.Equal(t, []string{"work", "instead"}, d.Puppet.Prompts())
			requireIdle(t, thread)
			require.False(t, thread.Get().Held)
		})
	}
}

func TestANativeSteerJoinsTheRun(t *testing.T) {
	d, thread := start(t, harness.Options{Puppet: puppet.Traits{Steering: true}})
	turn := begin(d, thread, "work")
	shell := runLongCommand(thread, turn)

	thread.SendAs(contracts.ModeSteer, "also this")
	steer := turn.Steer(1)
	require.Equal(t, "also this", steer.Text())
	steer.Accept()
	turn.End()

	thread.RequireEnd("r1", contracts.RunCompleted)
	requireIdle(t, thread)
	require.True(t, shell.Alive())
	require.Equal(t, []string{"initialize", "session/new", "session/prompt", "_session/steering"}, turn.Methods())
}

func TestDeclinedSteersReturnToTheHeadOfTheQueueInOrder(t *testing.T) {
	d, thread := start(t, harness.Options{Puppet: puppet.Traits{Steering: true}})
	turn := begin(d, thread, "work")
	thread.SendAs(contracts.ModeQueue, "queued")
	thread.SendAs(contracts.ModeSteer, "first")
	second := thread.SendAs(contracts.ModeSteer, "second")

	turn.Steer(2).Decline()
	turn.Steer(1).Decline()
	thread.Await("message.returned", harness.Where(func(m *contracts.MessageReturned) bool { return m.ID == second.Message }))
	require.Equal(t, []string{"first", "second", "queued"}, thread.Queue())

	turn.End()
	complete(t, d, thread, "r2", "first")
	complete(t, d, thread, "r3", "second")
	complete(t, d, thread, "r4", "queued")
}

func TestMessagesNearTheEndOfARunAreSteeredInOrRunNext(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient, Puppet: puppet.Traits{Steering: true}})
	turn := begin(d, thread, "work")
	runLongCommand(thread, turn)
	thread.Send("during a tool")
	turn.Steer(1).Accept()
	turn.Update(puppet.Result("c1", "ok"))
	thread.AwaitResult("c1")
	thread.Send("between tools")
	turn.Steer(2).Accept()

	thread.Send("at the very end")
	late := turn.Steer(3)
	turn.End()
	late.Decline()

	complete(t, d, thread, "r2", "at the very end")
	require.Equal(t, "during a tool", turn.Steer(1).Text())
	require.Equal(t, "between tools", turn.Steer(2).Text())
	require.Equal(t, []string{"work", "at the very end"}, d.Puppet.Prompts())
	requireIdle(t, thread)
}

func TestAMessageThatRacesTheEndOfARunIsPromptedOnce(t *testing.T) {
	for name, traits := range map[string]puppet.Traits{
		"without steering": {},
		"with steering":    {Steering: true, Refuse: map[string]puppet.Error{"_session/steering": {Code: -32603, Message: "too late"}}},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: patient, Puppet: traits})
			sent := []string{"0"}
			turn := begin(d, thread, "0")
			for i := 1; i <= 20; i++ {
				sent = append(sent, strconv.Itoa(i))
				require.NoError(t, d.Conn.Publish("belay.cmd.default.main.send", fmt.Appendf(nil, `{"text": "%d"}`, i)))
				turn.End()
				turn = d.Puppet.Turn()
			}
			turn.End()
			thread.RequireEnd("r21", contracts.RunCompleted)
			require.Equal(t, sent, d.Puppet.Prompts())
			requireIdle(t, thread)
		})
	}
}

func TestARepeatedSendGetsTheFirstReceiptAndRunsOnce(t *testing.T) {
	d, thread := start(t, harness.Options{})
	send := &contracts.Send{Header: contracts.Header{ID: "m1"}, Text: "once"}
	first := thread.Do(send)
	require.Equal(t, first, thread.Do(send), "at once")
	complete(t, d, thread, "r1", "once")
	require.Equal(t, first, thread.Do(send), "after the run")
	d.Dispatch.Restart()
	require.Equal(t, first, thread.Do(send), "after a restart")

	send.Text = "something else"
	require.Equal(t, contracts.CodeIDConflict, thread.Try(send).Code)
	require.Len(t, harness.All[*contracts.MessageQueued](thread), 1)
	require.Len(t, harness.All[*contracts.RunDispatched](thread), 1)
	require.Equal(t, []string{"once"}, d.Puppet.Prompts())
}
