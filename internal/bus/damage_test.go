package bus_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
)

func TestADamagedValueIsNoneOrItsStandInUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	b, ctx := natstest.Bus(t, natstest.Server(t)), t.Context()
	plain := bus.NewBucket[contracts.Lease](b, contracts.BucketLeases)
	wary := plain.IfDamaged(func(written time.Time) contracts.Lease { return contracts.Lease{Node: "unknown", Since: written} })
	sound := contracts.Lease{Node: "n1", Epoch: 1}
	require.NoError(t, plain.Set(ctx, "sound", 1, &sound))
	seen := make(chan *contracts.Lease, 1)
	background(t, func(ctx context.Context) error {
		return wary.Watch(ctx, "hit", func(_ string, lease *contracts.Lease) { seen <- lease })
	})

	for _, body := range []string{"", "\x00\xff", `{"node":"n`, `{"epoch":"one"}`, "[1]", "{}", "null", "\x80"} {
		_, err := b.Publish(ctx, &nats.Msg{Subject: "$KV.belay_leases.hit", Header: nats.Header{"Belay-Version": {"99"}}, Data: []byte(body)})
		require.NoError(t, err)
		lease, err := plain.Get(ctx, "hit")
		require.NoError(t, err, "%q", body)
		require.Nil(t, lease, "%q", body)

		lease, err = wary.Get(ctx, "hit")
		require.NoError(t, err)
		require.Equal(t, "unknown", lease.Node)
		require.False(t, lease.Since.IsZero())
		require.True(t, lease.Since.Equal(receive(t, seen).Since))
		all, err := wary.List(ctx, "*")
		require.NoError(t, err)
		require.Equal(t, []contracts.Lease{sound}, all)

		require.NoError(t, wary.Set(ctx, "hit", 0, nil), "its version counts for nothing")
		require.Nil(t, receive(t, seen))
	}
}
