package harness

import (
	"net"
	"os"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Server is a NATS server with JetStream, on loopback, in the test's own process.
type Server struct {
	tb      testing.TB
	options server.Options
	server  *server.Server
	// lossy is set once a test has made it lose writes.
	lossy bool
}

// StartServer starts a server for which there is no deployment.
func StartServer(tb testing.TB, syncAlways bool) *Server {
	tb.Helper()
	return startServer(tb, Options{SyncAlways: syncAlways}, "")
}

// startServer takes the path of an auth.conf, or none.
func startServer(tb testing.TB, options Options, accounts string) *Server {
	tb.Helper()
	s := &Server{tb: tb, options: server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: storeDir(tb, options.InMemory), SyncAlways: options.SyncAlways,
	}}
	if accounts != "" {
		require.NoError(tb, s.options.ProcessConfigFile(accounts))
	}
	s.Start()
	s.options.Port = s.server.Addr().(*net.TCPAddr).Port
	tb.Cleanup(s.Stop)
	return s
}

func storeDir(tb testing.TB, inMemory bool) string {
	tb.Helper()
	if !inMemory {
		return tb.TempDir()
	}
	dir, err := os.MkdirTemp(scratch(), "belay-store-")
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, os.RemoveAll(dir)) })
	return dir
}

// Store is the folder with the server's files.
func (s *Server) Store() string { return s.options.StoreDir }

// URL stays the same across restarts.
func (s *Server) URL() string { return s.server.ClientURL() }

// Start starts a stopped server again, on the same port and store.
func (s *Server) Start() {
	s.tb.Helper()
	var err error
	s.server, err = server.NewServer(s.options.Clone())
	require.NoError(s.tb, err)
	s.server.Start()
	require.True(s.tb, s.server.ReadyForConnections(Patience), "the NATS server did not start")
}

// Stop shuts the server down.
func (s *Server) Stop() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
}
