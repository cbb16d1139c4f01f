package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/auth"
)

func TestADrainThatCannotFindOutDoesNotSayDrained(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "execution: {max_checkpoint: 64KiB}"})
	thread.Send("Have someone do it")
	turn := d.Puppet.Turn()
	turn.Tools().Tasks("start_task", puppet.Object{"agent": "puppet", "prompt": "Do it", "checkout": true})()
	task := d.Puppet.Turn()
	thread.AwaitStop(thread.Stop())
	sender := auth.Member(contracts.DefaultProject, contracts.RoleSender)
	out, err := belayAs(t, d, sender, "save", "main")
	require.NoError(t, err, out)

	drain := []string{"admin", "drain", harness.NodeName(0), "--wait"}
	fails := func(user auth.User, says string, flags ...string) {
		t.Helper()
		out, err := belayAs(t, d, user, append(drain, flags...)...)
		require.Error(t, err, out)
		require.Contains(t, out, says)
		require.NotContains(t, out, "is drained")
	}
	fails(sender, "admin.creds")

	d.Projection.Stop()
	fails(auth.Admin, "the projection service")
	d.Projection.Start()

	d.Node.Freeze()
	fails(auth.Admin, "default/main may stay: its save had no answer", "--save-timeout=300ms")
	d.Node.Thaw()

	harness.Sh(t, task.Dir, "head -c 100000 /dev/urandom >dump")
	fails(auth.Admin, "default/main c1 stays")

	harness.Sh(t, task.Dir, "rm dump")
	out, err = belayAs(t, d, auth.Admin, drain...)
	require.NoError(t, err, out)
	require.Contains(t, out, "is drained")
}
