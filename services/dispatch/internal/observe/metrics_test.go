package observe

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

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
	families, err := registry.Gather()
	require.NoError(t, err)
	counts := map[string]float64{}
	for _, series := range families[0].GetMetric() {
		counts[series.GetLabel()[0].GetValue()] = series.GetCounter().GetValue()
	}
	require.Equal(t, map[string]float64{"failed": 2, "omitted": 1}, counts)
}
