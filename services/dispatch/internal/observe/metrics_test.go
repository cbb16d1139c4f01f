package observe

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestEveryKindOfTokenIsCountedApart(t *testing.T) {
	registry := prometheus.NewRegistry()
	counter := func(name string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name}, labels)
		registry.MustRegister(c)
		return c
	}
	m := &metrics{tokens: counter("tokens", "direction"), cost: counter("cost", "currency")}
	m.bill(contracts.Usage{
		InputTokens: 1, OutputTokens: 2, CacheReadTokens: 3, CacheWriteTokens: 4, ThoughtTokens: 5,
		Cost: map[string]float64{"eur": 6, "credits": 7, "\xff": 1},
	})
	require.Equal(t, map[string]float64{"input": 1, "output": 2, "cache_read": 3, "cache_write": 4, "thought": 5, "EUR": 6, "XXX": 8}, byLabel(t, registry))
}

func byLabel(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	counts := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			counts[series.GetLabel()[0].GetValue()] = series.GetCounter().GetValue()
		}
	}
	return counts
}

func TestOnlyCheckpointsThatLackWorkAreCounted(t *testing.T) {
	m := &metrics{unsaved: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "unsaved"}, []string{"cause"})}
	m.count([]contracts.Event{
		{Data: &contracts.CheckpointTaken{}},
		{Data: &contracts.CheckpointTaken{Omitted: "big.iso"}},
		{Data: &contracts.CheckpointFailed{}},
		{Data: &contracts.CheckpointFailed{}},
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.unsaved)
	require.Equal(t, map[string]float64{"failed": 2, "omitted": 1}, byLabel(t, registry))
}
