package harness

import (
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

const ballast = "BALLAST"

// LimitStore restarts everything, with that max_file_store for the server.
func (d *Deployment) LimitStore(bytes int64) {
	d.tb.Helper()
	d.Outage(func() { d.NATS.options.JetStreamMaxStore = bytes })
}

// Stored returns how many bytes the server's store holds.
func (d *Deployment) Stored() int {
	d.tb.Helper()
	account, err := d.JS.AccountInfo(d.tb.Context())
	require.NoError(d.tb, err)
	return int(account.Store) //nolint:gosec // A test's store is small.
}

// FillStore writes to a stream that is not Belay's, until the store holds more than bytes.
func (d *Deployment) FillStore(bytes int) {
	d.tb.Helper()
	_, err := d.JS.CreateStream(d.tb.Context(), jetstream.StreamConfig{Name: ballast})
	for err == nil && d.Stored() <= bytes {
		_, err = d.JS.Publish(d.tb.Context(), ballast, make([]byte, 128<<10))
	}
	require.NoError(d.tb, err)
}

// FreeStore removes what FillStore wrote.
func (d *Deployment) FreeStore() {
	d.tb.Helper()
	require.NoError(d.tb, d.JS.DeleteStream(d.tb.Context(), ballast))
}
