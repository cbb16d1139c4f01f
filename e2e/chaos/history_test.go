//go:build linux

package chaos

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// history is one family as its journal tells it, and as the world saw it.
type history struct {
	events []contracts.Event
	// receipts are the journal's, and decisions the users'.
	receipts  map[string][]contracts.Receipt
	decisions []decision
	facts     []evidence.Fact
}

type histories map[string]*history

func (all histories) of(thread string) *history {
	if all[thread] == nil {
		all[thread] = &history{receipts: map[string][]contracts.Receipt{}}
	}
	return all[thread]
}

func (d *deployment) histories(decisions []decision) (all histories) {
	// The evidence comes first, so that the journals are at least as new.
	facts, err := evidence.Read(d.evidenceFile())
	require.NoError(d.t, err)
	require.True(d.t, d.eventuallyEach(patience, "the journals are read", func(ctx context.Context) error {
		all = histories{}
		return d.readJournals(ctx, all)
	}))
	for _, fact := range facts {
		h := all.of(fact.Workspace[:strings.LastIndex(fact.Workspace, "-")]) // The rest is a hash.
		h.facts = append(h.facts, fact)
	}
	for _, decided := range decisions {
		h := all.of(decided.thread)
		h.decisions = append(h.decisions, decided)
	}
	return all
}

func (d *deployment) readJournals(ctx context.Context, all histories) error {
	stream, err := d.js.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return err
	}
	reader, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := reader.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for range stream.CachedInfo().State.Msgs {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		var commit contracts.Commit
		if err := contracts.Unmarshal(msg.Data(), &commit); err != nil {
			return err
		}
		h := all.of(msg.Subject()[strings.LastIndex(msg.Subject(), ".")+1:])
		if h.events = append(h.events, commit.Events...); commit.Receipt != nil {
			h.receipts[commit.ID] = append(h.receipts[commit.ID], *commit.Receipt)
		}
	}
	return nil
}

// excerpt prints the events from one seq to another.
func (h *history) excerpt(from, to uint64) string {
	var out strings.Builder
	for _, e := range h.events {
		if from <= e.Seq && e.Seq <= to {
			data, _ := contracts.JSON.Marshal(e.Data) // It has just been decoded.
			fmt.Fprintf(&out, "%4d %s %-3s %-4s %s %.300s\n", e.Seq, e.Time.Format(clock), e.Child, e.Run, e.Type, data)
		}
	}
	return out.String()
}

const clock = "15:04:05.000"
