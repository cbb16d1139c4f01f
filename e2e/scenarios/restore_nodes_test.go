package scenarios

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
)

func TestRestoredThreadsGoOnWithTheirFilesOnNodesWithNewNames(t *testing.T) {
	options := harness.Options{Secured: true}
	old, resting := start(t, options)
	edit(t, old, resting, "write", "echo rested >notes")
	requireStopped(t, resting, resting.Stop())
	working := old.Thread("working", "puppet")
	edit(t, old, working, "write", "echo worked >notes")
	begin(old, working, "go on")
	file := filepath.Join(t.TempDir(), "backup")
	out, err := belayAs(t, old, auth.Admin, "admin", "backup", file)
	require.NoError(t, err, out)

	// The first node has the old one's name, and so stays down.
	d := harness.Start(t, options)
	services := []*harness.Service{d.Node, d.Projection, d.Approval, d.Dispatch}
	for _, s := range services {
		s.Stop()
	}
	out, err = belayAs(t, d, auth.Admin, "admin", "restore", file)
	require.NoError(t, err, out)
	require.Contains(t, out, "working")
	require.NotContains(t, out, "main", "a thread that had no agent needs no recover")
	for _, s := range services[1:] {
		s.Start()
	}
	node := d.Add("execution")

	resting, working = d.Thread("main", "puppet"), d.Thread("working", "puppet")
	working.Do(new(contracts.Recover))
	for thread, notes := range map[*harness.Thread]string{resting: "rested\n", working: "worked\n"} {
		turn := complete(t, d, thread, thread.Send("again").Run, "again")
		require.True(t, node.Has(turn.Dir))
		require.Equal(t, map[string]string{"notes": notes}, harness.Files(t, turn.Dir))
		require.Equal(t, harness.NodeName(1), thread.Lease().Node)
	}
}
