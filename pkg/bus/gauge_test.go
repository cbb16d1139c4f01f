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
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/bus"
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
			gauge := bus.NewGauge(b, c.stated)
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
