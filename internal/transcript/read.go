package transcript

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/wire"
)

// lastEvents is how many of a family's events are read however long that takes.
const lastEvents = 20_000

// Replay passes each of a thread's events within a span to see, once and in order.
type Replay func(ctx context.Context, span wire.Span, see func(contracts.Event)) error

// Source is where a conversation is.
type Source struct {
	Project string
	// Inherited is the object with the conversation that a fork began with, if any.
	Inherited string
	// Spans are the parts of the journal that follow it.
	Spans  []wire.Span
	Replay Replay
	// Patience bounds the reading of all but the last events. A journal has those of a
	// whole family, so a short conversation can lie among millions. If the time is not
	// enough, the transcript has the beginning and the end.
	Patience time.Duration
}

// Read retells a conversation.
func Read(ctx context.Context, js jetstream.JetStream, from Source) (*Transcript, error) {
	t := new(Transcript)
	if from.Inherited != "" {
		if err := t.inherit(ctx, js, from.Project, from.Inherited); err != nil {
			return nil, fmt.Errorf("read the conversation that the thread was forked from: %w", err)
		}
	}
	r := newRenderer(t)
	replay := func(ctx context.Context, spans []wire.Span) error {
		for _, span := range spans {
			if err := from.Replay(ctx, span, r.add); err != nil {
				return err
			}
		}
		return nil
	}
	earlier, last := split(from.Spans, lastEvents)
	patient, cancel := awake.WithTimeout(ctx, from.Patience)
	defer cancel()
	if err := replay(patient, earlier); err != nil {
		if patient.Err() == nil || ctx.Err() != nil {
			return nil, err
		}
		r.endReply()
		t.Partial = true
	}
	if err := replay(ctx, last); err != nil {
		return nil, err
	}
	r.endReply()
	t.trim()
	return t, nil
}

// split divides spans before their last most events. None that it returns is empty.
func split(spans []wire.Span, most uint64) (earlier, last []wire.Span) {
	for _, span := range slices.Backward(spans) {
		at := span.Through - min(span.Through-span.After, most)
		if at < span.Through {
			last = append(last, wire.Span{After: at, Through: span.Through})
		}
		if span.After < at {
			earlier = append(earlier, wire.Span{After: span.After, Through: at})
		}
		most -= span.Through - at
	}
	slices.Reverse(earlier)
	slices.Reverse(last)
	return earlier, last
}

func (t *Transcript) inherit(ctx context.Context, js jetstream.JetStream, project, object string) error {
	stored, err := blob.Open(ctx, js, project, object)
	if err != nil {
		return err
	}
	defer stored.Close()
	return json.NewDecoder(stored).Decode(t)
}
