package journal

import (
	"context"
	"iter"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
)

// Scan is Events for a reader that wants very many. It has the server push the commits,
// which takes longer to begin and is about ten times as fast.
func (j *Journal) Scan(ctx context.Context, at State, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		for r := range j.pushed(ctx, at, after) {
			if r.follows() > after {
				break
			}
			r.without(at.Family.Redacted)
			for _, e := range r.Events {
				if e.Seq > after && !yield(e, nil) {
					return
				}
			}
			if after = max(after, r.Seq); after >= at.Family.Seq {
				return
			}
		}
		// Whatever has ended the push, the slow way gets past it or says what is wrong.
		j.Events(ctx, at, after)(yield)
	}
}

// pushed yields the commits from the one with event after+1, until anything goes wrong.
func (j *Journal) pushed(ctx context.Context, at State, after uint64) iter.Seq[Record] {
	const ahead = 4 << 20
	return func(yield func(Record) bool) {
		if after >= at.Family.Seq {
			return
		}
		from, err := j.seek(ctx, at, after)
		if err != nil {
			return
		}
		consumer, err := j.bus.JS.CreateConsumer(ctx, contracts.StreamEvents, jetstream.ConsumerConfig{
			FilterSubject: contracts.EventsSubject(at.Family.Ref), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from.revision + 1,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
		})
		if err != nil {
			return
		}
		defer func() { // If this fails, the server removes it later.
			_ = j.bus.JS.DeleteConsumer(context.WithoutCancel(ctx), contracts.StreamEvents, consumer.CachedInfo().Name)
		}()
		commits, err := consumer.Messages(jetstream.PullMaxBytes(ahead))
		if err != nil {
			return
		}
		defer commits.Stop()
		for ctx.Err() == nil {
			commit, err := commits.Next(jetstream.NextMaxWait(times.Exchange))
			if err != nil {
				return
			}
			if r, err := Decode(commit.Data()); err != nil || !yield(r) {
				return
			}
		}
	}
}
