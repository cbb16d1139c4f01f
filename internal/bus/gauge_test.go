package bus_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
)

func limitedServer(t *testing.T, serverLimit, accountLimit string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
		listen: "127.0.0.1:-1", no_auth_user: u
		jetstream: {store_dir: %q, max_file_store: %s}
		accounts: {A: {users: [{user: u, password: p}], jetstream: {max_file: %s}}}`, t.TempDir(), serverLimit, accountLimit), 0o600))
	options, err := server.ProcessConfigFile(file)
	require.NoError(t, err)
	options.NoSigs, options.NoLog = true, true
	s, err := server.NewServer(options)
	require.NoError(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	return s.ClientURL()
}

func TestTheGaugeSeesEachKindOfLimit(t *testing.T) {
	const limit = 65 << 20 // The dead letters reserve 64 MiB.
	for _, c := range []struct {
		of, server, account string
		stated, stream      int64
	}{
		{of: "the servers' max_file_store", server: "65MB", account: "-1"},
		{of: "nats.max_store", server: "65MB", account: "-1", stated: limit},
		{of: "the account's storage limit", server: "1GB", account: "65MB", stated: 1 << 30},
		{of: "the max_bytes of BELAY_EVENTS", server: "1GB", account: "512MB", stream: limit},
	} {
		t.Run(c.of, func(t *testing.T) {
			t.Parallel()
			b := natstest.Bus(t, limitedServer(t, c.server, c.account))
			journals, err := b.JS.Stream(t.Context(), contracts.StreamEvents)
			require.NoError(t, err)
			config := journals.CachedInfo().Config
			config.MaxBytes = c.stream
			_, err = b.JS.UpdateStream(t.Context(), config)
			require.NoError(t, err)

			for n := 0; err == nil && n < 200; n++ {
				err = b.Store(t.Context(), "belay.events.p.t", make([]byte, limit/100))
			}
			require.True(t, bus.IsStoreFull(err), "%v", err)
			gauge := bus.NewGauge(b, bus.Limits{Stated: c.stated, Servers: bus.NewCeiling(b).Find})
			go func() { _ = gauge.Run(t.Context()) }()
			require.Eventually(t, func() bool { return gauge.Usage().Past(bus.ReserveMark) }, time.Minute, 10*time.Millisecond)
			require.Equal(t, c.of, gauge.Usage().Of)
			require.EqualValues(t, limit, gauge.Usage().Limit)

			require.NoError(t, journals.Purge(t.Context()))
			gauge.AwaitBelow(t.Context(), bus.WorkMark)
			require.Zero(t, gauge.Usage().Used)
		})
	}
}

func TestOnlyTheEndOfALargeDiskCounts(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	require.False(t, bus.DiskUsage(333*gib, 50*gib).Past(bus.WorkMark))
	require.False(t, bus.DiskUsage(4096*gib, 210*mib).Past(bus.WorkMark))
	require.True(t, bus.DiskUsage(4096*gib, 200*mib).Past(bus.WorkMark))
	require.False(t, bus.DiskUsage(128*mib, 26*mib).Past(bus.WorkMark))
	require.True(t, bus.DiskUsage(128*mib, 25*mib).Past(bus.WorkMark))
}

func TestFindingTheServersLimitMakesNoStream(t *testing.T) {
	t.Parallel()
	b := natstest.Bus(t, limitedServer(t, "123456789", "-1"))
	ceiling := bus.NewCeiling(b)
	for range 2 { // The second time, it only checks.
		found, err := ceiling.Find(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 123456789, found)
	}
	account, err := b.JS.AccountInfo(t.Context())
	require.NoError(t, err)
	require.Len(t, bus.StreamNames(), account.Streams)
}

func TestAProbeLeavesNothingToRead(t *testing.T) {
	t.Parallel()
	b := natstest.Bus(t, natstest.Server(t))
	require.NoError(t, b.Store(t.Context(), "belay.events.p.t", "a commit"))
	for range 2 {
		require.Equal(t, bus.Health{TakesCommands: true}, b.Probe(t.Context()))
	}
	messages := map[string]uint64{}
	for info := range b.JS.ListStreams(t.Context()).Info() {
		if info.State.Msgs > 0 {
			messages[info.Config.Name] = info.State.Msgs
		}
	}
	require.Equal(t, map[string]uint64{contracts.StreamEvents: 1, "KV_" + bus.BucketSnapshots: 1}, messages)
	snapshots, err := bus.NewBucket[any](b, bus.BucketSnapshots).List(t.Context(), ">")
	require.NoError(t, err)
	require.Empty(t, snapshots)

	require.NoError(t, b.JS.DeleteStream(t.Context(), contracts.StreamDead))
	health := b.Probe(t.Context())
	require.ErrorContains(t, health.Err(), "no write works in BELAY_DEAD")
	require.True(t, health.TakesCommands)
}
