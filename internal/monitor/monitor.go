// Package monitor serves a process's health and metrics.
//
// A nil *Monitor stands for monitoring that is off, and does nothing. Nothing here
// is global, because one process may run several services.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/belay-run/belay/internal/seats"
)

// Monitor serves /healthz, /readyz and /metrics.
type Monitor struct {
	registry *prometheus.Registry
	server   *http.Server
	served   chan struct{}
	services []string

	mu     sync.Mutex
	checks map[string]func() error
}

// Listen serves at address until Close, for the services that this process runs.
// It returns nil for an empty address.
func Listen(ctx context.Context, address string, log *slog.Logger, services ...string) (*Monitor, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --monitor a free address, such as :8421", err)
	}
	m := &Monitor{registry: prometheus.NewRegistry(), served: make(chan struct{}), services: services, checks: map[string]func() error{}}
	m.Register(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, name := range services {
		m.Register(m.readyGauge(name))
	}

	warn := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	// Health asks nothing of NATS: to restart a node for an outage would kill its agents.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", m.serveReady)
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorLog: warn, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	m.server = &http.Server{Handler: mux, ErrorLog: warn} //nolint:gosec // Guard sets the time-outs.
	seats.Guard(m.server)
	go func() {
		defer close(m.served)
		if err := m.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the monitor has ended", "error", err)
		}
	}()
	log.Info("monitoring", "address", listener.Addr().String())
	return m, nil
}

// Close stops serving.
func (m *Monitor) Close() {
	if m != nil {
		_ = m.server.Close() // Nothing is lost with a scrape.
		<-m.served
	}
}

// Register adds metrics.
func (m *Monitor) Register(metrics ...prometheus.Collector) {
	if m != nil {
		m.registry.MustRegister(metrics...)
	}
}
