// Package natstest gives tests a real NATS server of their own.
package natstest

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/bus"
)

// Server starts a server with JetStream on loopback, and returns its URL.
func Server(tb testing.TB) string {
	tb.Helper()
	return ServerIn(tb, tb.TempDir())
}

// ServerIn is Server with its store in dir.
func ServerIn(tb testing.TB, dir string) string {
	tb.Helper()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true, NoLog: true,
	})
	require.NoError(tb, err)
	s.Start()
	tb.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(tb, s.ReadyForConnections(time.Minute))
	return s.ClientURL()
}

// Bus connects to a server as a service does.
func Bus(tb testing.TB, url string) *bus.Bus {
	tb.Helper()
	conn, err := nats.Connect(url)
	require.NoError(tb, err)
	tb.Cleanup(conn.Close)
	b, err := bus.Open(tb.Context(), conn, 1, slog.New(slog.DiscardHandler))
	require.NoError(tb, err)
	return b
}
