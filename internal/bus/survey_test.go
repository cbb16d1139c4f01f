package bus

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestReplicasAreRaisedAndNeverLowered(t *testing.T) {
	for has, want := range map[int]Difference{1: {"num_replicas", "1", "3", Update}, 5: {"num_replicas", "5", "3", Keep}} {
		mended, found := compare(jetstream.StreamConfig{Replicas: has, MaxBytes: -1}, jetstream.StreamConfig{Replicas: 3})
		require.Equal(t, []Difference{want}, found)
		require.Equal(t, max(has, 3), mended.Replicas)
	}
}

func TestAnOperatorsLimitsStay(t *testing.T) {
	for _, want := range layout() {
		has := want
		has.MaxBytes, has.MaxAge, has.NoAck = 1<<30, time.Hour, true
		mended, _ := compare(has, want)
		has.NoAck = false
		require.Equal(t, has, mended, want.Name)
	}
}
