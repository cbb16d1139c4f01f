//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

func (d *deployment) streamStepDown(r *rand.Rand) fault {
	stream := pick(r, []string{
		contracts.StreamEvents, contracts.StreamInbox, contracts.StreamEvents, contracts.StreamInbox, contracts.StreamRuns,
		contracts.StreamRequests, "KV_" + contracts.BucketNodes, "KV_" + contracts.BucketLeases, "KV_" + contracts.BucketStops,
	})
	return fault{kind: "stream leader steps down", target: stream, begin: func() {
		d.eventually("the leader of "+stream+" steps down", func(ctx context.Context) error {
			return stepDown(ctx, d.conn, "STREAM.LEADER.STEPDOWN."+stream, "")
		})
	}}
}

// consumerStepDown takes all of a stream's consumers, as most are idle at any moment.
func (d *deployment) consumerStepDown(r *rand.Rand) fault {
	name := pick(r, []string{contracts.StreamInbox, contracts.StreamInbox, contracts.StreamRuns, contracts.StreamRequests})
	return fault{kind: "consumer leaders step down", target: name, begin: func() {
		d.eventually("a consumer leader of "+name+" steps down", func(ctx context.Context) error {
			stream, err := d.js.Stream(ctx, name)
			if err != nil {
				return err
			}
			err = errors.New("none did")
			for consumer := range stream.ConsumerNames(ctx).Name() {
				if stepDown(ctx, d.conn, "CONSUMER.LEADER.STEPDOWN."+name+"."+consumer, "") == nil {
					err = nil
				}
			}
			return err
		})
	}}
}

func (d *deployment) metaStepDown() fault {
	return fault{kind: "meta leader steps down", begin: func() {
		d.eventually("the meta leader steps down", func(ctx context.Context) error { return stepDown(ctx, d.system, "META.LEADER.STEPDOWN", "") })
	}}
}

// lead makes a server the leader of a stream.
func (d *deployment) lead(server *process, name string) {
	d.eventuallyEach(attempt/3, server.Name+" leads "+name, func(ctx context.Context) error {
		stream, err := d.js.Stream(ctx, name)
		if err != nil || stream.CachedInfo().Cluster.Leader == server.Name {
			return err
		}
		err = stepDown(ctx, d.conn, "STREAM.LEADER.STEPDOWN."+name, fmt.Sprintf(`{"placement": {"preferred": %q}}`, server.Name))
		return errors.Join(err, fmt.Errorf("%q did", stream.CachedInfo().Cluster.Leader))
	})
}

func stepDown(ctx context.Context, conn *nats.Conn, api, body string) error {
	reply, err := conn.RequestWithContext(ctx, "$JS.API."+api, []byte(body))
	if err != nil {
		return err
	}
	var answer struct{ Success bool }
	if json.Unmarshal(reply.Data, &answer) != nil || !answer.Success {
		return fmt.Errorf("the server said %s", reply.Data)
	}
	return nil
}

// storeLimit is the account's, over all replicas. It is small, to be quick to fill,
// and grows with the journals of a soak.
func storeLimit() int { return 32<<20 + int(length.Minutes()*(8<<20)) }

const ballast = "BALLAST"

// prepareStore comes before the services start, which would reserve 64 MiB of each
// server for dead letters.
func (d *deployment) prepareStore() bool {
	return d.eventually("the cluster takes streams", func(ctx context.Context) error {
		for _, stream := range []jetstream.StreamConfig{
			{Name: ballast, Subjects: []string{"ballast"}, Replicas: 3},
			{Name: contracts.StreamDead, Subjects: []string{"belay.dead.>"}, Replicas: 3, MaxBytes: 1 << 20},
		} {
			if _, err := d.js.CreateStream(ctx, stream); err != nil {
				return err
			}
		}
		return nil
	})
}

// fillStore goes past any high-water mark, until not even a small write fits.
func (d *deployment) fillStore() fault {
	const accountFull = 10002
	fill := func(ctx context.Context, size int) error {
		for body := make([]byte, size); ; {
			_, err := d.js.Publish(ctx, "ballast", body)
			if no, ok := errors.AsType[*jetstream.APIError](err); ok && no.ErrorCode == accountFull {
				return nil
			}
			if err != nil {
				return err
			}
		}
	}
	return fault{
		kind: "fill store", least: 2 * time.Second,
		begin: func() {
			for _, size := range []int{512 << 10, 64 << 10, 8 << 10, 1 << 10, 1} {
				d.eventually("the store is full", func(ctx context.Context) error { return fill(ctx, size) })
			}
		},
		end: func() {
			d.eventually("the ballast is gone", func(ctx context.Context) error {
				stream, err := d.js.Stream(ctx, ballast)
				if err != nil {
					return err
				}
				return stream.Purge(ctx)
			})
		},
	}
}
