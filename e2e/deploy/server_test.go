//go:build linux

package deploy

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAServerSyncsAndAdmitsNoStranger(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := c.containers["nats-1"]
	first.Start()
	await(t, first.Process, "(Server is ready)")
	var state server.Varz
	require.NoError(t, json.Unmarshal(c.get(c.localize("nats-1", "http://127.0.0.1:8222/varz")), &state))
	assert.True(t, state.JetStream.Config.SyncAlways)
	assert.True(t, state.TLSRequired)
	assert.True(t, state.AuthRequired)

	// The second server's certificate is from the same CA, but for another host.
	makeCerts(t, filepath.Join(c.dir, "tls"), "stranger.example.com")
	c.containers["nats-2"] = c.container("nats-2", c.file.Services["nats-2"])
	c.containers["nats-2"].Start()
	await(t, first.Process, `rid:\d+ - (authentication error)`)
}
