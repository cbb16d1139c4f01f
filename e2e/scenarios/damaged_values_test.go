package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

func scribble(t *testing.T, d *harness.Deployment, subject, body string) {
	t.Helper()
	_, err := d.JS.Publish(t.Context(), subject, []byte(body))
	require.NoError(t, err)
}

func TestDamagedItemsAreMadeAgain(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true})
	// Each is in the place of the item that dispatch is about to issue.
	d.Node.Stop()
	scribble(t, d, "belay.work.pool.default.default.main.r1", "{}")
	thread.Send("work")
	d.Approval.Stop()
	scribble(t, d, "belay.screen.default.main.q1", `{"project":`)
	d.Node.Start()
	turn := d.Puppet.Turn()

	call := executing("make")
	call["toolCallId"] = "c1"
	turn.AskFor(call)
	thread.Await("request.raised")
	d.Approval.Start()
	require.Equal(t, "pending", thread.AwaitVerdict("q1"))
	require.Contains(t, d.DeadLetters()[0].Header.Get(contracts.HeaderReason), `"belay.work.pool.default.default.main.r1" was damaged`)
}

func TestARequestWhoseVerdictIsDamagedIsScreenedAgain(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	d.Approval.Stop()
	call := executing("make")
	call["toolCallId"] = "c1"
	turn.AskFor(call)
	d.Until("the screening is stored", func() bool { return d.Streams()[contracts.StreamRequests].Msgs == 1 })

	// So it is when approval has stored a verdict, and acked.
	require.NoError(t, bus.Over(d.JS).Withdraw(t.Context(), contracts.StreamRequests, ">"))
	scribble(t, d, wire.InboxSubject(wire.FromApproval, thread.Ref, "q1"), "{}")
	d.Until("the screening is back", func() bool { return d.Streams()[contracts.StreamRequests].Msgs == 1 })
	d.Approval.Start()
	require.Equal(t, "pending", thread.AwaitVerdict("q1"))
}

func TestADamagedWatchLosesNoDeadline(t *testing.T) {
	d, thread := start(t, harness.Options{})
	schedule(thread, "later", contracts.Timing{At: time.Now().Add(3 * time.Second).UTC().Format(time.RFC3339)})
	scribble(t, d, "$KV."+bus.BucketWatches+"."+thread.Ref.String(), "")
	complete(t, d, thread, "r1", "later")
}

func TestARevokedGrantThatIsDamagedDoesNotComeBack(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	grant := remember(t, d, thread, turn, "make", contracts.ScopeProject)
	_, err := d.Client.Revoke(t.Context(), contracts.Revocation{Grant: grant.ID})
	require.NoError(t, err)
	scribble(t, d, "$KV."+bus.BucketGrants+"."+wire.GrantKey(grant.Scope, grant.Ref, grant.Agent, grant.Fingerprint), "{")
	scribble(t, d, wire.InboxSubject(wire.FromSweep, thread.Ref, wire.Reissue), "{}")

	remember(t, d, thread, turn, "make", contracts.ScopeProject) // It is asked again, and the answer replaces the damage.
	require.Equal(t, "allowed", verdictOn(thread, turn, executing("make")))
}

func TestWhatCannotBeReadIsNotKeptForADeletedThread(t *testing.T) {
	d, thread := start(t, harness.Options{})
	converse(t, d, thread, "r1", "hi")
	requireStopped(t, thread, thread.Stop())
	thread.Do(new(contracts.Delete))
	d.Until("it is erased", func() bool { return d.Streams()[contracts.StreamRuns].Msgs == 0 })

	scribble(t, d, contracts.CommandSubject(thread.Ref, contracts.VerbSend), `{"text": "a secr`)
	require.Equal(t, contracts.CodeDeleted, thread.Try(new(contracts.Resume)).Code)
	require.Empty(t, d.DeadLetters())
}

func TestANodeWhoseEntryInTheRosterIsDamagedCanBeDrained(t *testing.T) {
	d, _ := start(t, harness.Options{})
	nodes, err := d.Client.Nodes(t.Context())
	require.NoError(t, err)
	name := nodes[0].Name
	scribble(t, d, "$KV."+contracts.BucketRoster+"."+name, "[]")
	require.NoError(t, d.Client.Drain(t.Context(), name))
	drain, err := bus.NewBucket[contracts.Drain](bus.Over(d.JS), contracts.BucketDrains).Get(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, contracts.DefaultPool, drain.Pool)
	require.NoError(t, d.Client.Undrain(t.Context(), name))
}

func TestADamagedHeartbeatIsNoDeath(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {node_ttl: 2m}"})
	converse(t, d, thread, "r1", "hi")
	requireStopped(t, thread, thread.Stop())
	scribble(t, d, "$KV."+contracts.BucketNodes+"."+thread.Get().Node, "{")
	require.Equal(t, contracts.Refused, thread.Try(new(contracts.Recover)).Status, "the thread would leave a node that lives")
}
