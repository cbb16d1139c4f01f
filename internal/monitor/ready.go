package monitor

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
)

// ErrStarting is why a service is not ready before it takes work.
var ErrStarting = errors.New("starting")

// Check sets the function that says why a service is not ready.
func (m *Monitor) Check(service string, check func() error) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checks[service] = check
}

func (m *Monitor) unready(service string) error {
	m.mu.Lock()
	check := m.checks[service]
	m.mu.Unlock()
	if check == nil {
		return ErrStarting
	}
	return check()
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
		Name: "belay_ready", Help: "Whether the service takes work.", ConstLabels: prometheus.Labels{"component": service},
	}, func() float64 {
		if m.unready(service) != nil {
			return 0
		}
		return 1
	})
}
