package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/pkg/client"
)

// A failover takes seconds, so this caps -benchtime.
const failoverSamples = 10

// BenchmarkFailover runs from the signal to the replica that has a thread's
// partition, until each of three clients that start within a second has its answer.
func BenchmarkFailover(b *testing.B) {
	for _, fault := range []struct {
		name string
		fail func(*harness.Service)
	}{{"SIGKILL", (*harness.Service).Kill}, {"SIGSTOP", (*harness.Service).Freeze}} {
		b.Run(fault.name, func(b *testing.B) {
			r := newRig(b, true)
			r.thread.Send("go")
			r.Puppet.Turn()
			active, samples := r.Dispatch, map[string][]time.Duration{}
			for b.Loop() {
				if len(samples["cmd"]) == failoverSamples {
					continue
				}
				standby := r.Add("dispatch")
				<-time.After(rand.N(time.Second)) //nolint:gosec // Any phase of the pulls will do.
				r.thread.Send("before")
				start := time.Now()
				fault.fail(active)
				// The worst case is a command that the frozen replica's last pull still gets.
				<-time.After(rand.N(time.Second)) //nolint:gosec // As above.
				for who, at := range r.answers() {
					samples[who] = append(samples[who], at.Sub(start))
				}
				if fault.name == "SIGSTOP" {
					active.Kill()
				}
				active = standby
			}
			for who, took := range samples {
				slices.Sort(took)
				b.ReportMetric(percentile(took, 50), who+"-p50-ms")
				b.ReportMetric(percentile(took, 100), who+"-max-ms")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// answers starts the clients together, and returns when each had its answer.
func (r rig) answers() map[string]time.Time {
	ctx, cancel := context.WithTimeout(r.b.Context(), harness.Patience)
	defer cancel()
	type answer struct {
		who string
		at  time.Time
		err error
	}
	clients := map[string]func() error{
		"cmd": func() error {
			_, err := r.Client.Do(ctx, r.thread.Thread, &contracts.Send{Text: "cmd"})
			return err
		},
		"api": func() error {
			return r.request(ctx, &contracts.Send{Header: contracts.Header{ID: client.NewID()}, Text: "api"})
		},
		"get": func() error {
			_, err := r.Client.Get(ctx, r.thread.Thread)
			return err
		},
	}
	answered, times := make(chan answer, len(clients)), map[string]time.Time{}
	for who, ask := range clients {
		go func() {
			err := ask()
			answered <- answer{who, time.Now(), err}
		}()
	}
	for range clients {
		a := <-answered
		require.NoError(r.b, a.err, a.who)
		times[a.who] = a.at
	}
	return times
}

// request sends a command on belay.api, and repeats it four times a second until
// any of the copies is answered.
func (r rig) request(ctx context.Context, cmd contracts.Command) error {
	body, err := contracts.JSON.Marshal(cmd)
	if err != nil {
		return err
	}
	replies, err := r.Conn.SubscribeSync(r.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = replies.Unsubscribe() }()
	for ctx.Err() == nil {
		if err := r.Conn.PublishRequest(contracts.APISubject(r.thread.Ref, cmd.Verb()), replies.Subject, body); err != nil {
			return err
		}
		if reply, err := replies.NextMsg(250 * time.Millisecond); err == nil {
			var receipt contracts.Receipt
			return errors.Join(contracts.Unmarshal(reply.Data, &receipt), receipt.Err())
		}
	}
	return ctx.Err()
}
