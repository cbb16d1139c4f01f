package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/pkg/client"
)

const (
	// A failover takes seconds, so this caps -benchtime.
	failoverSamples = 10
	// Replicas share the threads out among themselves. The one that fails has none of
	// this many in one sample of 65,536.
	failoverThreads = 16
)

// BenchmarkFailover runs from the signal to one of two replicas, until each of three
// kinds of client has its answer for every thread. They start within a second.
func BenchmarkFailover(b *testing.B) {
	for _, fault := range []struct {
		name string
		fail func(*harness.Service)
	}{{"SIGKILL", (*harness.Service).Kill}, {"SIGSTOP", (*harness.Service).Freeze}} {
		b.Run(fault.name, func(b *testing.B) {
			r := newRig(b)
			var threads []*harness.Thread
			for n := range failoverThreads {
				threads = append(threads, r.Thread(fmt.Sprint("t", n), "puppet"))
				threads[n].Send("go")
				r.Puppet.Turn()
			}
			failing, samples := r.Dispatch, map[string][]time.Duration{}
			for b.Loop() {
				if len(samples["cmd"]) == failoverSamples {
					continue
				}
				survivor := r.Add("dispatch")
				time.Sleep(time.Second + rand.N(time.Second)) //nolint:forbidigo,gosec // They meet, and any phase of the heartbeats will do.
				for _, thread := range threads {
					thread.Send("before")
				}
				start := time.Now()
				fault.fail(failing)
				// The worst case is a command that the frozen replica's last pull still gets.
				time.Sleep(rand.N(time.Second)) //nolint:forbidigo,gosec // As above.
				for who, at := range r.answers(threads) {
					samples[who] = append(samples[who], at.Sub(start))
				}
				if fault.name == "SIGSTOP" {
					failing.Kill()
				}
				failing = survivor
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

// answers starts the clients together, and returns when each kind had its last answer.
func (r rig) answers(threads []*harness.Thread) map[string]time.Time {
	ctx, cancel := context.WithTimeout(r.b.Context(), harness.Patience)
	defer cancel()
	type answer struct {
		who string
		at  time.Time
		err error
	}
	clients := map[string]func(contracts.Ref) error{
		"cmd": func(ref contracts.Ref) error {
			_, err := r.Client.Do(ctx, ref.Thread, &contracts.Send{Text: "cmd"})
			return err
		},
		"api": func(ref contracts.Ref) error {
			return r.request(ctx, ref, &contracts.Send{Header: contracts.Header{ID: client.NewID()}, Text: "api"})
		},
		"get": func(ref contracts.Ref) error {
			_, err := r.Client.Get(ctx, ref.Thread)
			return err
		},
	}
	answered, times := make(chan answer, len(clients)*len(threads)), map[string]time.Time{}
	for who, ask := range clients {
		for _, thread := range threads {
			go func() {
				err := ask(thread.Ref)
				answered <- answer{who, time.Now(), err}
			}()
		}
	}
	for range cap(answered) {
		a := <-answered
		require.NoError(r.b, a.err, a.who)
		times[a.who] = a.at
	}
	return times
}

// request sends a command on belay.api, and repeats it four times a second until
// any of the copies is answered.
func (r rig) request(ctx context.Context, ref contracts.Ref, cmd contracts.Command) error {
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
		if err := r.Conn.PublishRequest(contracts.APISubject(ref, cmd.Verb()), replies.Subject, body); err != nil {
			return err
		}
		if reply, err := replies.NextMsg(250 * time.Millisecond); err == nil {
			var receipt contracts.Receipt
			return errors.Join(contracts.Unmarshal(reply.Data, &receipt), receipt.Err())
		}
	}
	return ctx.Err()
}
