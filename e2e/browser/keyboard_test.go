package browser

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAThreadIsWorkedByKeyboardAlone(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Puppet: puppet.Traits{Steering: true}})
	ann := s.visit("approver", mainPage)
	ann.Reach("Message", chromium.Tab)
	ann.Type("one")
	ann.Hit(chromium.Enter)
	ann.Type("two")
	ann.Hit(chromium.CtrlEnter)
	steer := turn.Steer(1)
	require.Equal(t, "one\ntwo", steer.Text())
	steer.Accept()
	ann.In("Conversation").See("one two")
	require.Empty(t, ann.Value("Message"))

	// Had Enter in the reason sent the form, no later answer could win.
	ask := turn.Ask("clean", "make clean")
	ann.Reach("Allow once", chromium.ShiftTab)
	ann.Reach("Reason", chromium.Tab)
	ann.Type("not")
	ann.Hit(chromium.Enter)
	ann.Type(" now")
	ann.Hit(chromium.ShiftTab)
	ann.Hit(chromium.Enter)
	require.Equal(t, "deny", ask.Outcome())
	require.Equal(t, "not now", thread.AwaitSettled("q1").Reason)
	ann.SeeNo(commandCard)

	// The focus goes with a message that moves.
	for _, text := range []string{"apples", "pears", "plums"} {
		thread.SendAs(contracts.ModeQueue, text)
	}
	ann.See("plums")
	ann.Beside("plums").Reach("Move up", chromium.Tab)
	ann.Hit(chromium.Enter)
	ann.SeeInOrder("apples", "plums", "pears")
	require.True(t, ann.Beside("plums").Focused("Move up"))

	ann.Reach("Message", chromium.Tab)
	ann.Type("start again")
	ann.Reach("Restart", chromium.Tab)
	ann.Hit(chromium.Enter)
	thread.RequireEnd("r1", contracts.RunRestarted)
	require.Contains(t, s.Puppet.Turn().Text(), "start again")
	require.False(t, turn.Alive())
	ann.In("Conversation").See("Restarted")
}
