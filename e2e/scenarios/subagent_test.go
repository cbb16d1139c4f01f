package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// dialects are the ways in which an agent starts a native subagent.
var dialects = map[string]func(puppet.Voice, string) puppet.Subagent{
	"with a session": puppet.Voice.Spawn,
	"with a call":    puppet.Voice.SpawnByCall,
}

// said returns all that a child, or the root, has said so far.
func said(thread *harness.Thread, child string) (text string) {
	for _, piece := range harness.All[*contracts.AgentText](thread, harness.OfChild(child)) {
		text += piece.Text
	}
	return text
}

// askInBackground completes r1, and leaves its subagent c1 waiting for q1.
func askInBackground(t *testing.T, d *harness.Deployment, thread *harness.Thread) (*puppet.Turn, puppet.Subagent, puppet.Permission) {
	t.Helper()
	turn := begin(d, thread, "work")
	sub := turn.Spawn("builder")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	ask := sub.Ask("build", "make")
	thread.AwaitPending("q1")
	return turn, sub, ask
}

func TestASubagentHasATimelineOfItsOwn(t *testing.T) {
	for name, spawn := range dialects {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			turn := begin(d, thread, "work")
			sub := spawn(turn.Voice, "builder")
			sub.Say("building")
			turn.Say("waiting")
			ask := sub.Ask("build", "make")
			thread.AwaitPending("q1")
			want := contracts.Child{Child: "c1", Kind: contracts.ChildNative, Title: "builder", Agent: "puppet", Status: contracts.StatusWaiting}
			require.Equal(t, []contracts.Child{want}, thread.Get().Children)

			thread.Answer("q1", contracts.Allow)
			require.Equal(t, "allow", ask.Outcome())
			sub.Update(puppet.Result("build", "built"))
			sub.End()
			turn.End()
			thread.RequireEnd("r1", contracts.RunCompleted)
			thread.RequireChildEnd("c1", contracts.ChildCompleted)
			require.Equal(t, "built", harness.Await[*contracts.ToolEnded](thread, harness.OfChild("c1"), harness.InRun("")).Output)
			require.Equal(t, "building", said(thread, "c1"))
			require.Equal(t, "waiting", thread.Reply("r1"))
		})
	}
}

func TestASubagentsOutputAfterItsParentsRunBelongsToTheChild(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	sub := turn.Spawn("builder")
	sub.Update(puppet.Call("build", "make"))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	sub.Say("between runs, ")

	next := begin(d, thread, "more")
	sub.Say("and during the next")
	sub.Update(puppet.Result("build", "built"))
	sub.End()
	next.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Equal(t, "between runs, and during the next", said(thread, "c1"))
	require.Empty(t, said(thread, ""))
	require.Equal(t, contracts.ToolCompleted, thread.AwaitResult("build").Outcome)
}

func TestAStopReachesABackgroundSubagentThatWaitsForApproval(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn, _, _ := askInBackground(t, d, thread)

	requireStopped(t, thread, thread.Stop())
	require.False(t, turn.Alive())
	thread.RequireChildEnd("c1", contracts.ChildStopped)
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled("q1").Outcome)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("build").Outcome)
	awaitListed(t, d, thread, contracts.StatePending)
	converse(t, d, thread, "r2", "go on")
}

func TestABackgroundSubagentThatIsAllowedRunsItsCommandAndFinishes(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn, sub, ask := askInBackground(t, d, thread)

	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	sub.Update(puppet.Result("build", "built"))
	sub.End()
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	require.Equal(t, &contracts.ToolEnded{Call: "build", Outcome: contracts.ToolCompleted, Output: "built"}, thread.AwaitResult("build"))
	requireIdle(t, thread)
	require.Same(t, turn.Process, converse(t, d, thread, "r2", "go on").Process)
}

func TestAChildThatEndsLeavesNoRequestPending(t *testing.T) {
	endCall := func(sub puppet.Subagent) { sub.Update(puppet.Result("build", "aborted")) }
	for name, spawn := range dialects {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			turn := begin(d, thread, "work")
			for _, order := range []struct {
				child, request string
				steps          []func(puppet.Subagent)
			}{
				{"c1", "q1", []func(puppet.Subagent){endCall, puppet.Subagent.End}},
				{"c2", "q2", []func(puppet.Subagent){puppet.Subagent.End, endCall}},
				{"c3", "q3", []func(puppet.Subagent){puppet.Subagent.End}},
			} {
				sub := spawn(turn.Voice, "builder "+order.child)
				ask := sub.Ask("build", "make")
				thread.AwaitPending(order.request)
				for _, step := range order.steps {
					step(sub)
				}
				thread.RequireChildEnd(order.child, contracts.ChildCompleted)
				require.Equal(t, "cancelled", ask.Outcome())
				require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled(order.request).Outcome)
				awaitListed(t, d, thread, contracts.StatePending)
			}
			turn.End()
			thread.RequireEnd("r1", contracts.RunCompleted)
			require.Empty(t, harness.All[*contracts.ChildResumed](thread))
		})
	}
}

func TestACrashEndsSubagentsAndTheirRequests(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn, _, _ := askInBackground(t, d, thread)
	turn.Crash("out of memory")
	thread.RequireChildEnd("c1", contracts.ChildFailed)
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled("q1").Outcome)
	awaitListed(t, d, thread, contracts.StatePending)
}

func TestARequestFromAnUnannouncedSessionTwoLevelsDownShowsAtTheRoot(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	child := turn.Spawn("planner")
	ask := child.SpawnUnannounced("builder").Ask("build", "make")
	thread.AwaitPending("q1")
	awaitListed(t, d, thread, contracts.StatePending, "q1")

	state := thread.Get()
	require.Equal(t, "c2", state.Requests[0].Child)
	require.Equal(t, "make", state.Requests[0].Command)
	require.Equal(t, contracts.StatusWaiting, state.Children[1].Status)
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
}

func TestAnEnvironmentWithALiveSubagentIsNotEvicted(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {idle_timeout: 200ms}"})
	turn := begin(d, thread, "work")
	sub := turn.Spawn("builder")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	// This one goes idle later, so its eviction shows that the time is up.
	witness := d.Thread("witness", "puppet")
	converse(t, d, witness, "r1", "hello")
	witness.Await("environment.released")
	require.Empty(t, harness.All[*contracts.EnvironmentClosing](thread))

	sub.End()
	thread.Await("environment.released")
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	require.False(t, turn.Alive())
}

func TestARunDoesNotPauseUntilItsSubagentHasEnded(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	turn := begin(d, thread, "work")
	sub := turn.Spawn("builder")
	turn.Ask("install", "make install")
	thread.AwaitPending("q1")
	requireNotPausing(t, thread, turn)

	sub.End()
	requirePaused(t, thread, turn)
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
}

func TestAPersonsMessageToAChildRunsApartWithTheChildsHistory(t *testing.T) {
	d, thread := start(t, harness.Options{Puppet: puppet.Traits{Resume: true}})
	turn := begin(d, thread, "work")
	turn.Say("the parent's own words")
	sub := turn.Spawn("reader")
	sub.Say("the word is tangerine")
	sub.End()
	thread.RequireChildEnd("c1", contracts.ChildCompleted)

	thread.SendTo("c1", "what was the word?")
	aside := complete(t, d, thread, "r2", "what was the word?")
	require.NotSame(t, turn.Process, aside.Process)
	require.NotEqual(t, turn.Session, aside.Session)
	require.Equal(t, turn.Dir, aside.Dir)
	require.Contains(t, aside.Text(), "the word is tangerine")
	require.NotContains(t, aside.Text(), "the parent's own words")
	require.Equal(t, "c1", thread.Await("run.ended", harness.InRun("r2")).Child)

	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	requireIdle(t, thread)
}
