package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestANewProcessGetsTheConversationBack(t *testing.T) {
	gone := puppet.Error{Code: -32002, Message: "no such session"}
	for name, c := range map[string]struct {
		traits   puppet.Traits
		restored string
		calls    []string
	}{
		"by resume":                   {puppet.Traits{Resume: true, Load: true}, "resume", []string{"session/resume"}},
		"by load, without its replay": {puppet.Traits{Load: true}, "load", []string{"session/load"}},
		"by load if resume fails": {
			puppet.Traits{Resume: true, Load: true, Refuse: map[string]puppet.Error{"session/resume": gone}},
			"load",
			[]string{"session/resume", "session/load"},
		},
		"as a transcript": {puppet.Traits{}, "transcript", []string{"session/new"}},
		"as a transcript if resume fails": {
			puppet.Traits{Resume: true, Refuse: map[string]puppet.Error{"session/resume": gone}},
			"transcript",
			[]string{"session/resume", "session/new"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Puppet: c.traits})
			first := converse(t, d, thread, "r1", "the word is tangerine")
			requireStopped(t, thread, thread.Stop())
			second := converse(t, d, thread, "r2", "what was the word?")

			require.Equal(t, slices.Concat([]string{"initialize"}, c.calls, []string{"session/prompt"}), second.Methods())
			require.Equal(t, c.restored, harness.All[*contracts.EnvironmentReady](thread)[1].Restored)
			require.Equal(t, first.Dir, second.Dir)
			require.Equal(t, "done: what was the word?", thread.Reply("r2"))
			if c.restored == "transcript" {
				require.Contains(t, second.Text(), "> the word is tangerine")
				require.Contains(t, second.Text(), "> done: the word is tangerine")
				require.Equal(t, 1, strings.Count(second.Text(), "what was the word?"))
			} else {
				require.Equal(t, first.Session, second.Session)
				require.Len(t, second.Content, 1)
			}
			require.Len(t, converse(t, d, thread, "r3", "thanks").Content, 1)
		})
	}
}

func TestAWarmEnvironmentServesTheNextRunUntilAStop(t *testing.T) {
	d, thread := start(t, harness.Options{})
	first := converse(t, d, thread, "r1", "one")
	background := first.Shell("sleep 600 &")
	d.Add("execution")
	require.Same(t, first.Process, converse(t, d, thread, "r2", "two").Process)
	require.True(t, background.Alive())
	require.NotNil(t, thread.Lease())

	requireStopped(t, thread, thread.Stop())
	require.False(t, background.Alive())
	require.Nil(t, thread.Lease())
	require.Equal(t, contracts.StopNotRunning, thread.AwaitStop(thread.Stop()).Outcome)
}

func TestAnIdleEnvironmentIsEvicted(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {idle_timeout: 200ms}", Puppet: puppet.Traits{Resume: true}})
	first := begin(d, thread, "one")
	background := first.Shell("sleep 600 &")
	first.End()

	thread.Await("environment.released")
	require.Equal(t, contracts.CloseIdle, harness.Await[*contracts.EnvironmentClosing](thread).Reason)
	require.False(t, first.Alive())
	require.False(t, background.Alive())
	require.Nil(t, thread.Lease())
	require.False(t, thread.Get().Held)
	require.Equal(t, first.Session, converse(t, d, thread, "r2", "two").Session)
}

func TestAnIdleEnvironmentGivesWayOnAFullNode(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1}"})
	converse(t, d, thread, "r1", "one")
	require.True(t, converse(t, d, d.Thread("other", "puppet"), "r1", "two").Alone)
	require.Equal(t, contracts.CloseIdle, harness.Await[*contracts.EnvironmentClosing](thread).Reason)
	require.True(t, converse(t, d, thread, "r2", "three").Alone)
}

func TestWorkWaitsForRoomOnAFullNode(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1}"})
	busy := begin(d, thread, "one")
	other := d.Thread("other", "puppet")
	other.Send("two")
	busy.Say("still at it")
	thread.Await("agent.text")
	require.Equal(t, contracts.StatusStarting, other.Get().Status)

	busy.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.True(t, complete(t, d, other, "r1", "two").Alone)
}

func TestAFullNodeLeavesWorkToAnother(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1}"})
	busy := begin(d, thread, "one")
	other := d.Thread("other", "puppet")
	other.Send("two")
	d.Add("execution")
	complete(t, d, other, "r1", "two")
	require.NotEqual(t, thread.Lease().Node, other.Lease().Node)
	require.True(t, busy.Alive())
}
