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
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/belay-run/belay/internal/admission"
)

// Monitor serves three paths at the address of `--monitor`, with no authentication and no TLS. It shows no
// thread, project or message. Without that flag, nothing listens and nothing is counted.
//
//   - `/healthz` is 200 while the process runs, through an outage of NATS and a node's drain. Use it for
//     liveness: to restart a node would kill its agents.
//   - `/readyz` is 200 while the service takes work. Otherwise it is 503 with the reason: `starting`,
//     `not connected to NATS`, that the store takes no write, or from SIGTERM on, `shutting down`. Each request
//     has dispatch try every stream. A store that is only nearly full counts as ready, and projection stays
//     so while the inbox and the journals take writes. `belay up` is ready when all four services are.
//   - `/metrics` has Belay's own metrics, and Prometheus's usual `go_` and `process_` ones. No label holds a
//     thread, a project or an agent, so the number of series does not grow with use.
type Monitor struct {
	registry *prometheus.Registry
	server   *http.Server
	serving  sync.WaitGroup
	services []string
	// checks has a func() error for each service that has set one.
	checks sync.Map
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
	m := &Monitor{registry: prometheus.NewRegistry(), services: services}
	m.Register(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, name := range services {
		m.Register(m.readyGauge(name))
	}

	warn := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", m.serveReady)
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorLog: warn, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	m.server = &http.Server{Handler: mux, ErrorLog: warn} //nolint:gosec // Guard sets the time-outs.
	admission.Guard(m.server)
	m.serving.Go(func() {
		if err := m.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the monitor has ended", "error", err)
		}
	})
	log.Info("monitoring", "address", listener.Addr().String())
	return m, nil
}

// Close stops serving.
func (m *Monitor) Close() {
	if m != nil {
		_ = m.server.Close() // Nothing is lost with a scrape.
		m.serving.Wait()
	}
}

// Register adds metrics.
func (m *Monitor) Register(metrics ...prometheus.Collector) {
	if m != nil {
		m.registry.MustRegister(metrics...)
	}
}

// ErrStarting is why a service is not ready before it takes work.
var ErrStarting = errors.New("starting")

// Check sets the function that says why a service is not ready.
func (m *Monitor) Check(service string, check func() error) {
	if m != nil {
		m.checks.Store(service, check)
	}
}

func (m *Monitor) unready(service string) error {
	if check, ok := m.checks.Load(service); ok {
		return check.(func() error)()
	}
	return ErrStarting
}

func (m *Monitor) serveReady(w http.ResponseWriter, _ *http.Request) {
	var reasons []error
	for _, service := range m.services {
		if err := m.unready(service); err != nil {
			reasons = append(reasons, fmt.Errorf("%s: %w", service, err))
		}
	}
	if err := errors.Join(reasons...); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// readyGauge's label is not "service", which Kubernetes scrapers set themselves.
func (m *Monitor) readyGauge(service string) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "belay_ready", Help: "Whether the service takes work.",
		ConstLabels: prometheus.Labels{"component": service},
	}, func() float64 {
		if m.unready(service) != nil {
			return 0
		}
		return 1
	})
}

// readWithin leaves a scrape time for its other metrics.
const readWithin = 3 * time.Second

// Gauge is a metric that is read when it is scraped, and so is right after a restart.
type Gauge struct {
	Name, Help string
	// Label is the name of its one label, if it has one.
	Label string
}

// Set gives a gauge's value, and that of its label.
type Set func(g Gauge, value float64, label ...string)

// Read has each scrape call read. What that leaves unset is absent from the scrape,
// rather than stale, and its error is logged.
func (m *Monitor) Read(read func(context.Context, Set) error) { m.Register(reader(read)) }

type reader func(context.Context, Set) error

// Describe names nothing, which a registry takes to mean that the metrics vary.
func (reader) Describe(chan<- *prometheus.Desc) {}

func (read reader) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), readWithin)
	defer cancel()
	err := read(ctx, func(g Gauge, value float64, label ...string) {
		desc := prometheus.NewDesc(g.Name, g.Help, []string{g.Label}[:len(label)], nil)
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, label...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		metrics <- metric
	})
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}

// Age is the seconds since a time, or 0 for the zero time.
func Age(since time.Time) float64 {
	if since.IsZero() {
		return 0
	}
	return max(time.Since(since).Seconds(), 0)
}
