package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/internal/bus"
)

// desk answers a question about the store. All who wait get one answer, which is found
// after they asked, so that a flood of questions costs the store no more than a few.
//
// Every replica answers, so that one that is frozen keeps no one waiting.
type desk struct {
	questions *nats.Subscription
	find      func(context.Context) any
	// rest is the time between two answers.
	rest time.Duration
}

// mostQuestions may wait at a desk. Later ones are dropped.
const mostQuestions = 4096

func openDesks(b *bus.Bus, store *bus.Gauge) (room, health desk, err error) {
	room = desk{rest: 2 * time.Millisecond, find: func(ctx context.Context) any { return store.Room(ctx) }}
	health = desk{rest: 50 * time.Millisecond, find: func(ctx context.Context) any {
		h := b.Probe(ctx)
		h.Usage = store.Usage()
		return h
	}}
	err = errors.Join(room.listen(b.Conn, bus.RoomSubject), health.listen(b.Conn, bus.HealthSubject))
	return room, health, err
}

func (d *desk) listen(conn *nats.Conn, subject string) (err error) {
	if d.questions, err = conn.SubscribeSync(subject); err != nil {
		return err
	}
	return d.questions.SetPendingLimits(mostQuestions, 1<<20)
}

func (d *desk) serve(ctx context.Context) error {
	defer func() { _ = d.questions.Unsubscribe() }()
	for {
		waiting, err := d.take(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		answer, _ := json.Marshal(d.find(ctx)) // It is a plain struct.
		for _, question := range waiting {
			_ = question.Respond(answer) // The asker has a deadline.
		}
		select {
		case <-time.After(d.rest):
		case <-ctx.Done():
		}
	}
}

// take waits for a question, and returns all that have come.
func (d *desk) take(ctx context.Context) (waiting []*nats.Msg, err error) {
	for more := 1; (more > 0 || len(waiting) == 0) && len(waiting) < mostQuestions; more, _, _ = d.questions.Pending() {
		switch question, err := d.questions.NextMsgWithContext(ctx); {
		case errors.Is(err, nats.ErrSlowConsumer):
		case err != nil:
			return nil, err
		case isInbox(question.Reply):
			waiting = append(waiting, question)
		}
	}
	return waiting, nil
}

// isInbox keeps an asker from having dispatch publish, with its rights, on a stream's subject.
func isInbox(subject string) bool {
	return slices.ContainsFunc([]string{nats.InboxPrefix, "_R_.", "belay.reply."}, func(prefix string) bool { return strings.HasPrefix(subject, prefix) })
}
