package service

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/monitor"
)

// reportReadiness lets the monitor see whether the service takes work. It returns
// the function that the service is to call in place of env.Ready.
func reportReadiness(ctx context.Context, name string, conn *nats.Conn, env Env) func() {
	var started atomic.Bool
	env.Monitor.Check(name, func() error {
		switch {
		case ctx.Err() != nil:
			return errors.New("shutting down")
		case !conn.IsConnected():
			return errors.New("not connected to NATS")
		case !started.Load():
			return monitor.ErrStarting
		}
		return writable(ctx, name, conn)
	})
	return func() {
		started.Store(true)
		env.Ready()
	}
}

// writable has dispatch try the store. A store that is only nearly full takes writes.
func writable(ctx context.Context, name string, conn *nats.Conn) error {
	health, err := bus.AskHealth(ctx, conn)
	switch {
	case err != nil:
		return nil //nolint:nilerr // The services start in any order, and dispatch has a readiness of its own.
	case name == "projection" && health.TakesCommands:
		return nil // It would get no more requests, and a Stop over HTTP could still succeed.
	}
	return health.Err()
}
