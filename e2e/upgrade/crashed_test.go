package upgrade

import (
	"archive/zip"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/bus"
)

// crashedFile has the files of a server under the programs of 489841f, as they were while it
// ran, which is how a kill leaves them. If it is missing, it is written by those in BELAY_BIN.
const crashedFile = "testdata/crashed-1.zip"

// returned are the keys that had been removed, and that the server finds in those files.
var returned = []string{
	"belay_leases.default.gone", "belay_leases.default.left.c1", "belay_nodes.dead", "belay_nodes.retired",
	"belay_stops.default.gone", "belay_stops.default.left", "belay_stops.default.left.c1", "belay_watches.default.gone", "belay_watches.default.left",
}

// inUse are the keys that keep each bucket from being empty, as the server would then drop its files.
var inUse = regexp.MustCompile(`^belay_nodes\.first$|^belay_drains\.retired$|\.late\d+$`)

// keysWith lists the other keys of the buckets in which keys are removed: those with a value, or all.
func keysWith(t *testing.T, d *harness.Deployment, values bool) (keys []string) {
	t.Helper()
	for _, bucket := range []string{contracts.BucketDrains, contracts.BucketLeases, contracts.BucketNodes, contracts.BucketStops, bus.BucketWatches} {
		require.NoError(t, bus.Over(d.JS).Each(t.Context(), "KV_"+bucket, ">", func(stored *bus.Stored) {
			if key := strings.TrimPrefix(stored.Subject, "$KV."); (len(stored.Data) > 0 || !values) && !inUse.MatchString(key) {
				keys = append(keys, key)
			}
		}))
	}
	slices.Sort(keys)
	return keys
}

func writeCrashed(t *testing.T) {
	t.Helper()
	d := harness.Start(t, harness.Options{Config: "execution: {node: dead, node_ttl: 8s}"})
	runAndStop := func(name string, work func(*puppet.Turn)) *harness.Thread {
		thread := d.Thread(name, "puppet")
		thread.Send("work")
		work(d.Puppet.Turn())
		thread.Stop()
		thread.Await("stop.settled")
		return thread
	}
	runAndStop("left", func(turn *puppet.Turn) {
		turn.Tools().StartTask("puppet", "count")
		d.Puppet.Turn()
	})
	runAndStop("gone", func(*puppet.Turn) {}).Do(new(contracts.Delete))
	d.Reconfigure("execution: {node: retired, node_ttl: 8s}")
	d.Add("execution").Stop()
	d.Reconfigure("execution: {node: first, node_ttl: 8s}")
	d.Add("execution")
	d.Belay(t, "", "admin", "drain", "first").RequireExit(0)
	d.Belay(t, "", "admin", "drain", "first", "--undo").RequireExit(0)
	d.Node.Kill()
	for n := 1; len(keysWith(t, d, false)) > 0; n++ {
		require.Less(t, n, 10, "the markers do not expire")
		time.Sleep(25 * time.Second) //nolint:forbidigo // It paces the making of a fixture: the loop waits for the fact.
		runAndStop(fmt.Sprint("late", n), func(*puppet.Turn) {})
	}

	// A shutdown writes the indexes, as two minutes would. The last thread outdates all but that of the drains.
	d.RestartNATS(func() {})
	runAndStop("late0", func(*puppet.Turn) {})
	file, err := os.Create(crashedFile)
	require.NoError(t, err)
	archive := zip.NewWriter(file)
	require.NoError(t, archive.AddFS(os.DirFS(string(d.NATS.Copy()))))
	require.NoError(t, archive.Close())
	require.NoError(t, file.Close())
}

func TestKeysThatCameBackUnderAnEarlierReleaseAreRemovedForGood(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(crashedFile); os.IsNotExist(err) {
		writeCrashed(t)
		t.Fatalf("%s has been written: test again without %s", crashedFile, harness.BinVariable)
	}
	archive, err := zip.OpenReader(crashedFile)
	require.NoError(t, err)
	defer archive.Close()
	crashed := harness.Image(t.TempDir())
	require.NoError(t, os.CopyFS(string(crashed), archive))

	d := harness.Start(t, harness.Options{Config: "execution: {node: first}", InMemory: true})
	services := []*harness.Service{d.Node, d.Approval, d.Projection, d.Dispatch}
	for _, s := range services {
		s.Stop()
	}
	d.RestartNATS(func() { d.NATS.RollBack(crashed, crashed.Streams()...) })
	require.Equal(t, returned, keysWith(t, d, true))
	requireNodes := func() {
		t.Helper()
		nodes, err := d.Client.Nodes(t.Context())
		require.NoError(t, err)
		require.Len(t, nodes, 3)
		require.Equal(t, "dead", nodes[0].Name)
		require.False(t, nodes[0].Alive)
		require.False(t, nodes[1].Draining)
	}
	requireNodes() // That needs no service.

	// The node stays down, so that it is dispatch that keeps its drain away.
	for _, s := range services[1:] {
		s.Start()
	}
	d.Until("the keys are removed", func() bool {
		return len(keysWith(t, d, true)) == 0 && slices.Contains(keysWith(t, d, false), "belay_drains.first")
	})
	d.Node.Start()
	left := d.Thread("left", "puppet")
	left.Do(new(contracts.Recover))
	require.Equal(t, "dead", harness.Await[*contracts.ThreadRecovered](left).LeftNode)
	run := left.Send("go on").Run
	d.Puppet.Turn().End()
	left.RequireEnd(run, contracts.RunCompleted)

	for _, s := range services {
		s.Stop()
	}
	d.Node.Start() // That removes the drain which its shutdown has left.
	d.Node.Kill()
	again := d.NATS.Copy()
	d.RestartNATS(func() { d.NATS.RollBack(again, again.Streams()...) })
	require.Empty(t, keysWith(t, d, true), "after another crash")
	requireNodes()

	// The last threads' markers expired after the first crash, so their keys are back only now.
	require.NotNil(t, d.Thread("late0", "").Lease())
	d.Dispatch.Start()
	d.Until("those are removed too", func() bool {
		leases, err := d.Client.Environments(t.Context(), "first")
		require.NoError(t, err)
		markers, err := bus.NewBucket[contracts.StopMarker](bus.Over(d.JS), contracts.BucketStops).List(t.Context(), ">")
		require.NoError(t, err)
		return leases+len(markers) == 0
	})
}
