package harness

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ClusterSize is the number of servers, and of replicas, with [Options.Cluster].
const ClusterSize = 3

// Server is a NATS server with JetStream, on loopback, in the test's own process.
type Server struct {
	tb      testing.TB
	options server.Options
	server  *server.Server
	// lossy is set once a test has made it lose writes.
	lossy bool
}

// StartServer starts a server for which there is no deployment.
func StartServer(tb testing.TB, options Options) *Server {
	tb.Helper()
	return startServer(tb, options, "")
}

// startServer takes the path of an auth.conf, or none. Of a cluster, it returns the first server.
func startServer(tb testing.TB, options Options, accounts string) *Server {
	tb.Helper()
	if !options.Cluster {
		return configureServer(tb, options, accounts).launch()
	}
	var servers []*Server
	var routes []*url.URL
	for range ClusterSize {
		routes = append(routes, &url.URL{Scheme: "nats", Host: freeAddress(tb)})
	}
	for n, route := range routes {
		port, err := strconv.Atoi(route.Port())
		require.NoError(tb, err)
		s := configureServer(tb, options, accounts)
		s.options.ServerName, s.options.Routes = fmt.Sprint("nats-", n), routes
		s.options.Cluster = server.ClusterOpts{Name: "belay", Host: route.Hostname(), Port: port}
		servers = append(servers, s.launch())
	}
	// A stream that is created before the leader knows of every server has nowhere to go.
	require.Eventually(tb, func() bool {
		return slices.ContainsFunc(servers, func(s *Server) bool { return len(s.server.JetStreamClusterPeers()) == ClusterSize })
	}, Patience, 20*time.Millisecond, "the NATS servers did not form a cluster")
	return servers[0]
}

func configureServer(tb testing.TB, options Options, accounts string) *Server {
	tb.Helper()
	s := &Server{tb: tb, options: server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: storeDir(tb, options.InMemory), SyncAlways: options.SyncAlways,
	}}
	if accounts != "" {
		require.NoError(tb, s.options.ProcessConfigFile(accounts))
	}
	return s
}

// launch starts the server for the first time, and keeps the port that it gets.
func (s *Server) launch() *Server {
	s.tb.Helper()
	s.Start()
	s.options.Port = s.server.Addr().(*net.TCPAddr).Port
	s.tb.Cleanup(s.Stop)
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

// FreeAddress returns one on loopback, for a server that cannot pick its own.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	return freeAddress(tb)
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

// SyncAlways makes the server sync every write from its next start on.
func (s *Server) SyncAlways() { s.options.SyncAlways = true }

// Stop shuts the server down.
func (s *Server) Stop() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
}
