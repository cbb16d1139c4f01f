// Package servicetest runs a service inside a test.
package servicetest

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/service"
)

// Start returns once the service is ready. It runs until stop is called or the test ends.
func Start(tb testing.TB, run func(context.Context, service.Env) error, env service.Env) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithCancel(tb.Context())
	ready, ended := make(chan struct{}), make(chan error, 1)
	env.Ready = func() { close(ready) }
	go func() { ended <- run(ctx, env) }()
	select {
	case <-ready:
	case err := <-ended:
		require.FailNow(tb, "the service ended", "%v", err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(tb, <-ended)
	})
	tb.Cleanup(stop)
	return stop
}
