package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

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
