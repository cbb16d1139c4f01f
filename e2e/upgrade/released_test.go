//go:build released

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/bus"
)

// releaseVariable names the folder with the released programs, which `make test-upgrade` builds.
const releaseVariable = "BELAY_RELEASED_BIN"

// rollout is a deployment of the released programs, with least-privilege users.
type rollout struct {
	*harness.Deployment
	t *testing.T
	// delivered are the messages that an agent must have had, each once.
	delivered []string
}

func startReleased(t *testing.T) *rollout {
	t.Helper()
	t.Parallel()
	release := os.Getenv(releaseVariable)
	require.FileExists(t, filepath.Join(release, "belay"), "run `make test-upgrade`, which sets %s", releaseVariable)
	return &rollout{t: t, Deployment: harness.Start(t, harness.Options{
		Release: release, Secured: true, InMemory: true, Puppet: puppet.Traits{Resume: true},
		Config: "approval: {park_after: 0s, rules: [{decision: allow, command: make test}]}",
	})}
}

// turn waits for the next prompt, which must be the message text.
func (r *rollout) turn(text string) *puppet.Turn {
	r.t.Helper()
	turn := r.Puppet.Turn()
	require.Equal(r.t, text, turn.Content[len(turn.Content)-1].Text)
	r.delivered = append(r.delivered, text)
	return turn
}

func (r *rollout) begin(thread *harness.Thread, text string) *puppet.Turn {
	r.t.Helper()
	thread.Send(text)
	return r.turn(text)
}

func (r *rollout) complete(thread *harness.Thread, run, text string) *puppet.Turn {
	r.t.Helper()
	turn := r.turn(text)
	turn.End()
	thread.RequireEnd(run, contracts.RunCompleted)
	return turn
}

func (r *rollout) converse(thread *harness.Thread, run, text string) *puppet.Turn {
	r.t.Helper()
	thread.Send(text)
	return r.complete(thread, run, text)
}

// store leaves a message in the inbox, whose text is also its id.
func (r *rollout) store(thread *harness.Thread, text string) {
	r.t.Helper()
	id := strings.ReplaceAll(text, " ", "-")
	body := fmt.Appendf(nil, `{"id": %q, "text": %q, "agent": "puppet", "mode": "queue"}`, id, text)
	_, err := r.JS.Publish(r.t.Context(), contracts.CommandSubject(thread.Ref, contracts.VerbSend), body)
	require.NoError(r.t, err)
}

func (r *rollout) inboxConsumers() (names []string) {
	inbox, err := r.JS.Stream(r.t.Context(), contracts.StreamInbox)
	require.NoError(r.t, err)
	listed := inbox.ConsumerNames(r.t.Context())
	for name := range listed.Name() {
		names = append(names, name)
	}
	require.NoError(r.t, listed.Err())
	return names
}

func TestAReleasedDeploymentIsUpgradedByTheChangelogAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*harness.Service){
		"dispatch is shut down": (*harness.Service).Stop,
		// It leaves its pins, and messages that it was handed and did not ack.
		"dispatch hangs": (*harness.Service).Freeze,
	} {
		t.Run(name, func(t *testing.T) { upgradeReleased(startReleased(t), end) })
	}
}

func upgradeReleased(r *rollout, endDispatch func(*harness.Service)) {
	t := r.t
	thread := func(name string) *harness.Thread { return r.Thread(name, "puppet") }
	running, paused, idle, waiting, across, stopped := thread("running"), thread("paused"), thread("idle"), thread("waiting"), thread("across"), thread("stopped")

	// The released programs have a run in progress with a queue, a paused run and a warm agent.
	cut := r.begin(running, "cut short")
	harness.Sh(t, cut.Dir, "echo unfinished >notes")
	shell := cut.Shell("sleep 600")
	cut.Update(puppet.Call("c1", "sleep 600"))
	running.Await("tool.started")
	running.SendAs(contracts.ModeQueue, "queued")
	r.begin(paused, "deploy").Ask("c1", "make deploy")
	paused.RequireEnd("r1", contracts.RunPaused)
	r.converse(idle, "r1", "before")
	first, err := bus.Over(r.JS).Next(t.Context(), contracts.StreamEvents, contracts.EventsSubject(idle.Ref), 0)
	require.NoError(t, err)
	require.EqualValues(t, 1, contracts.FormatOf(first.Data), "%s must have the released programs", releaseVariable)

	// Step 1.
	r.UpgradeCreds()
	out, _ := r.Belay(t, "", "admin", "init").RequireExit(0)
	require.Contains(t, out, contracts.StreamRedacted+": created")

	// Step 2: projection and approval, and then the node.
	for _, s := range []*harness.Service{r.Projection, r.Approval} {
		s.Stop()
		s.Upgrade()
	}
	require.Equal(t, "allow", cut.Ask("c2", "make test").Outcome(), "the new approval screens for the released dispatch")
	r.Node.Stop()
	require.Contains(t, running.RequireEnd("r1", contracts.RunFailed).Error, "shut down")
	require.Equal(t, contracts.ToolInterrupted, running.AwaitResult("c1").Outcome)
	require.False(t, cut.Alive() || shell.Alive())
	waiting.Send("no node")
	r.Node.Upgrade()

	// The new node takes cold runs, warm runs, verdicts and Stops from the released dispatch.
	warm := r.complete(waiting, "r1", "no node")
	require.Same(t, warm.Process, r.converse(waiting, "r2", "warm").Process)
	victim := r.begin(stopped, "to be stopped")
	require.Equal(t, contracts.StopStopped, stopped.AwaitStop(stopped.Stop()).Outcome)
	require.False(t, victim.Alive())
	r.converse(across, "r1", "warm up")
	long := r.begin(across, "across")
	require.Equal(t, "allow", long.Ask("c1", "make test").Outcome())

	// Dispatch is last. Commands and a report wait for it, and so does a run that has no node.
	homeless := thread("homeless")
	homeless.Setup.Pool = "empty"
	homeless.Send("never")
	require.Len(t, r.inboxConsumers(), bus.Partitions+1)
	endDispatch(r.Dispatch)
	for _, text := range []string{"stored 1", "stored 2", "stored 1", "stored 3"} {
		r.store(across, text)
	}
	long.Say("unheard words")
	r.Until("the node's report is stored", func() bool {
		last, err := bus.Over(r.JS).Last(t.Context(), contracts.StreamInbox, ">")
		return err == nil && last != nil && strings.Contains(string(last.Data), "unheard words")
	})
	if r.Dispatch.Running() {
		r.Dispatch.Kill()
	}
	r.Dispatch.Upgrade()

	long.Update(puppet.Result("c1", "passed"))
	long.End()
	across.RequireEnd("r2", contracts.RunCompleted)
	require.Equal(t, "unheard words", across.Reply("r2"))
	for n := 1; n <= 3; n++ {
		require.Same(t, long.Process, r.complete(across, fmt.Sprint("r", 2+n), fmt.Sprint("stored ", n)).Process)
	}
	require.Same(t, warm.Process, r.converse(waiting, "r3", "still warm").Process)
	r.converse(idle, "r2", "after")
	require.Equal(t, []string{"belay.work.pool.empty.default.homeless.r1"}, homeless.Work())

	require.Equal(t, []string{"queued"}, running.Queue())
	running.Do(new(contracts.Resume))
	require.Equal(t, "unfinished", harness.Sh(t, r.complete(running, "r2", "queued").Dir, "cat notes"))

	paused.Answer("q1", contracts.Allow)
	resumed := r.Puppet.Turn()
	require.Equal(t, "allow", resumed.Ask("c2", "make deploy").Outcome())
	resumed.Update(puppet.Result("c2", "deployed"))
	resumed.End()
	paused.RequireEnd("r2", contracts.RunCompleted)
	require.Len(t, harness.All[*contracts.RequestRaised](paused), 1)
	require.Equal(t, append(r.delivered, resumed.Text()), r.Puppet.Prompts())

	// Environments from before the last step end as others do, and leave no item behind.
	for _, thread := range []*harness.Thread{running, paused, idle, waiting, across, stopped} {
		require.NotEqual(t, contracts.StopFailed, thread.AwaitStop(thread.Stop()).Outcome)
		r.Until(thread.Thread+" has no work", func() bool { return len(thread.Work()) == 0 })
		require.Empty(t, harness.All[*contracts.ThreadQuarantined](thread))
	}
	r.Until("the released consumers are gone", func() bool { return slices.Equal(r.inboxConsumers(), []string{"dispatch"}) })
	require.Empty(t, r.DeadLetters())

	// Steps 4 and 5.
	r.Belay(t, "", "save", "idle").RequireExit(0)
	out, _ = r.Belay(t, "", "verify").RequireExit(0)
	require.Regexp(t, `^threads 7, .* overdue 0, violations 0\n$`, out)
	out, _ = r.Belay(t, "", "ls").RequireExit(0)
	require.Len(t, strings.Split(strings.TrimSpace(out), "\n"), 1+7)
	r.Belay(t, "", "admin", "init", "--check").RequireExit(0)
}
