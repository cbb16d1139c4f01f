package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAPersonStartsApprovesSteersAndStops(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{Config: patient, Puppet: puppet.Traits{Steering: true}})
	ann := s.visit("approver", "/")
	ann.Press("New thread")
	ann.Fill("Message", "Build it")
	ann.Fill("Name", "main")
	ann.Choose("Agent", "puppet")
	ann.Press("Start")
	turn := s.Puppet.Turn()
	require.Equal(t, "Build it", turn.Text())
	ann.In("Conversation").See("Build it")

	ask := turn.Ask("make", "make all")
	ann.In("Request q1 of main").See("make all")
	ann.Press("Allow once")
	require.Equal(t, "allow", ask.Outcome())
	shell := turn.Shell("sleep 600")
	ann.SeeNo("Run this command?")

	ann.Fill("Message", "Skip the docs")
	ann.Press("Steer")
	steer := turn.Steer(1)
	require.Equal(t, "Skip the docs", steer.Text())
	steer.Accept()
	ann.In("Conversation").SeeInOrder("steered", "Skip the docs")
	require.Empty(t, ann.Value("Message"))

	turn.IgnoreCancel()
	ann.Press("Stop")
	turn.AwaitCancel()
	require.NotContains(t, ann.See("Stopping…"), "Stopped")
	turn.EndCancelled()
	ann.In("Conversation").See("Stopped")
	require.False(t, shell.Alive())
	ann.SeeNo("Stopping…")
}

func TestAReplyIsWholeAfterAReloadAndARestart(t *testing.T) {
	s, _, turn := start(t, harness.Options{})
	ann := s.visit("sender", mainPage)
	var words []string
	sayMore := func() {
		for range 20 {
			words = append(words, fmt.Sprintf("w%d.", len(words)))
			turn.Say(words[len(words)-1] + " ")
		}
	}
	requireWhole := func() {
		t.Helper()
		_, reply, _ := strings.Cut(ann.In("Conversation").See(words[len(words)-1]), "Build it")
		require.Equal(t, words, strings.Fields(reply))
	}
	sayMore()
	requireWhole()

	ann.Fill("Message", "half a thought")
	sayMore()
	ann.Reload()
	sayMore()
	requireWhole()
	require.Equal(t, "half a thought", ann.Value("Message"))

	sayMore()
	s.Projection.Kill()
	sayMore()
	ann.See("Offline")
	s.Projection.Start()
	sayMore()
	requireWhole()
	ann.SeeNo("Offline")
}

func TestARefusedMessageKeepsItsText(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Config: patient})
	ann := s.visit("sender", mainPage)
	turn.IgnoreCancel()
	stop := thread.Stop()
	turn.AwaitCancel()
	refusal := thread.Try(&contracts.Send{Text: "now", Mode: contracts.ModeSteer})
	require.Equal(t, contracts.CodeRunStopping, refusal.Code)

	ann.Fill("Message", "Try the other way")
	ann.Press("Steer")
	ann.See(sentence(refusal))
	require.Equal(t, "Try the other way", ann.Value("Message"))

	// The same press again is a new command, and no retry of the refused one.
	turn.EndCancelled()
	thread.AwaitStop(stop)
	ann.Press("Steer")
	require.Empty(t, ann.Value("Message"))
	require.Contains(t, s.Puppet.Turn().Text(), "Try the other way")
	ann.SeeNo(sentence(refusal))
}

func TestAPersonWorksTheQueue(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Puppet: puppet.Traits{Steering: true}})
	ann := s.visit("sender", mainPage)
	for _, text := range []string{"apples", "pears", "plums", "figs"} {
		ann.Fill("Message", text)
		ann.Press("Queue")
		ann.See(text)
	}

	ann.Beside("pears").Press("Edit")
	ann.Fill("Queued message", "quinces")
	ann.Press("Save")
	ann.SeeInOrder("apples", "quinces", "plums", "figs")
	ann.Beside("figs").Press("Move up")
	ann.SeeInOrder("apples", "quinces", "figs", "plums")
	ann.Beside("apples").Press("Move down")
	ann.SeeInOrder("quinces", "apples", "figs", "plums")
	ann.Beside("apples").Press("Remove")
	ann.SeeNo("apples")
	require.Equal(t, []string{"quinces", "figs", "plums"}, thread.Queue())

	ann.Beside("plums").Press("Promote")
	steer := turn.Steer(1)
	require.Equal(t, "plums", steer.Text())
	steer.Accept()
	ann.In("Conversation").See("plums")

	ann.Press("Stop")
	ann.In("Conversation").See("Stopped")
	ann.See("2 queued and held")
	ann.Press("Resume")
	require.True(t, strings.HasSuffix(s.Puppet.Turn().Text(), "quinces"))
	ann.See("1 queued")
	ann.SeeNo("and held")
}
