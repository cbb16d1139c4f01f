package harness

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

const pollEvery = 20 * time.Millisecond

// Marker returns the thread's Stop marker, or nil.
func (t *Thread) Marker() *contracts.StopMarker {
	t.d.tb.Helper()
	return value[contracts.StopMarker](t, contracts.BucketStops)
}

// Lease returns the thread's lease, or nil.
func (t *Thread) Lease() *contracts.Lease {
	t.d.tb.Helper()
	return value[contracts.Lease](t, contracts.BucketLeases)
}

// Work returns the subjects of the thread's work items that are not acked. That of an
// environment ends in the run that opened it, and that of a teardown alone in e and the epoch.
func (t *Thread) Work() []string {
	t.d.tb.Helper()
	filter := jetstream.WithSubjectFilter("belay.work.*.*." + t.String() + ".*")
	info, err := t.d.stream(contracts.StreamRuns).Info(context.Background(), filter)
	require.NoError(t.d.tb, err)
	return slices.Sorted(maps.Keys(info.State.Subjects))
}

// DeadLetters returns all that is in BELAY_DEAD, oldest first.
func (d *Deployment) DeadLetters() []*jetstream.RawStreamMsg {
	d.tb.Helper()
	stream := d.stream(contracts.StreamDead)
	for seq := uint64(len(d.dead)); seq < stream.CachedInfo().State.LastSeq; seq++ {
		letter, err := stream.GetMsg(context.Background(), seq+1)
		require.NoError(d.tb, err)
		d.dead = append(d.dead, letter)
	}
	return d.dead
}

// Until polls for a fact that no event announces, such as an ack. Unlike
// require.Eventually, it calls holds from the test's own goroutine.
func (d *Deployment) Until(fact string, holds func() bool) {
	d.tb.Helper()
	for timeout := time.After(Patience); !holds(); {
		select {
		case <-time.After(pollEvery):
		case <-timeout:
			d.tb.Fatalf("waited in vain until %s", fact)
		}
	}
}

func value[T any](t *Thread, bucket string) *T {
	t.d.tb.Helper()
	kv, err := t.d.JS.KeyValue(context.Background(), bucket)
	require.NoError(t.d.tb, err)
	entry, err := kv.Get(context.Background(), t.String())
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil
	}
	require.NoError(t.d.tb, err)
	v := new(T)
	require.NoError(t.d.tb, json.Unmarshal(entry.Value(), v))
	return v
}

func (d *Deployment) stream(name string) jetstream.Stream {
	d.tb.Helper()
	stream, err := d.JS.Stream(context.Background(), name)
	require.NoError(d.tb, err)
	return stream
}
