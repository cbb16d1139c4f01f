//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// history is one family as its journal tells it, and as the world saw it.
type history struct {
	commits []commit
	// stored are the commits that the journal has in the end, by their place in the stream.
	stored map[uint64]commit
	events []contracts.Event
	// receipts are the journal's, and decisions the users'.
	receipts  map[string][]contracts.Receipt
	decisions []decision
	facts     []evidence.Fact
	// source is the history that it was forked from.
	source *history
}

type histories map[string]*history

func (all histories) of(thread string) *history {
	if all[thread] == nil {
		all[thread] = &history{stored: map[uint64]commit{}, receipts: map[string][]contracts.Receipt{}}
	}
	return all[thread]
}

func (d *deployment) histories(decisions []decision) (all histories) {
	// The evidence comes first, so that the journals are at least as new.
	facts, err := evidence.Read(d.evidenceFile())
	require.NoError(d.t, err)
	d.eventuallyEach(*patience, "the journals are read", func(ctx context.Context) error {
		all = histories{}
		return errors.Join(d.record.catchUp(ctx), d.readJournals(ctx, all))
	})
	for _, thread := range d.record.threads() {
		h := all.of(thread)
		for _, c := range d.record.commits(thread) {
			h.add(c)
		}
		if len(h.events) > 0 {
			if created, ok := h.events[0].Data.(*contracts.ThreadCreated); ok && created.Fork != nil {
				h.source = all.of(created.Fork.Thread)
			}
		}
	}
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
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		thread, c, err := decodeCommit(msg.Subject(), meta.Sequence.Stream, msg.Data())
		if err != nil {
			return err
		}
		all.of(thread).stored[c.sequence] = c
	}
	return nil
}

func (h *history) add(c commit) {
	h.commits, h.events = append(h.commits, c), append(h.events, c.Events...)
	if c.Receipt != nil {
		h.receipts[c.ID] = append(h.receipts[c.ID], *c.Receipt)
	}
}

// whole is false if an erasure was quicker than the recorder.
func (h *history) whole() bool {
	return len(h.events) == 0 || h.events[len(h.events)-1].Seq == uint64(len(h.events))
}

func (h *history) deleted() bool { return slices.ContainsFunc(h.events, is[*contracts.ThreadDeleted]) }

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
