package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/wire"
)

// eraser overwrites what deletes and redactions have given up. That can take long, so
// each is a work item of its own and holds up no input.
type eraser struct {
	bus     *bus.Bus
	log     *slog.Logger
	journal *journal.Journal
	grants  bus.Bucket[contracts.Grant]
}

const (
	erasureAckWait = 5 * time.Second
	// erasuresAtOnce is the number of erasures of each kind that a replica carries out at a time. They take turns at
	// the store, so that a long one keeps no short one waiting.
	erasuresAtOnce = 16
)

var errNotPending = errors.New("the journal does not show the redaction as pending")

func (e eraser) run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return e.take(ctx, "erase", wire.ErasureWork) })
	g.Go(func() error { return e.take(ctx, "redact", wire.RedactionWork) })
	return g.Wait()
}

func (e eraser) take(ctx context.Context, name, prefix string) error {
	consumer, err := e.bus.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{
		Durable: name, FilterSubject: prefix + ".>", AckWait: erasureAckWait,
	})
	if err != nil {
		return err
	}
	var working errgroup.Group
	working.SetLimit(erasuresAtOnce)
	defer func() { _ = working.Wait() }() // None of them returns an error.
	return e.bus.Own(ctx, consumer, func(msg jetstream.Msg) error {
		done := bus.KeepInProgress(msg, erasureAckWait)
		working.Go(func() error {
			defer done()
			e.carryOut(ctx, msg)
			return nil
		})
		return nil
	}, jetstream.PullMaxMessages(1))
}

// carryOut acks the item if it is done. Without the ack it comes back.
func (e eraser) carryOut(ctx context.Context, msg jetstream.Msg) {
	var err error
	switch ref, redaction := wire.ErasureOf(msg.Subject()); {
	case ref.Check() != nil:
	case redaction == "":
		err = e.erase(ctx, ref)
	default:
		err = e.redact(ctx, ref, redaction)
	}
	// The first reading may have been stale. The next one is too late for that.
	if meta, _ := msg.Metadata(); errors.Is(err, errNotPending) || errors.Is(err, journal.ErrNotDeleted) {
		if meta == nil || meta.NumDelivered == 1 {
			return
		}
	} else if err != nil {
		e.log.Warn("retrying", "what", "carry out "+msg.Subject(), "error", err)
		return
	}
	_ = msg.Ack() // It is harmless to repeat.
}

func (e eraser) erase(ctx context.Context, ref contracts.Ref) error {
	// That also makes sure that the family is deleted.
	if err := e.journal.Erase(ctx, ref); err != nil {
		return err
	}
	if err := e.untitle(ctx, ref, func(contracts.Grant) bool { return true }); err != nil {
		return err
	}
	screenings := wire.Screening{
		Project: ref.Project, Request: contracts.Request{Thread: ref.Thread, Ask: contracts.Ask{ID: "*"}},
	}
	return errors.Join(
		e.grants.Purge(ctx, wire.GrantKey(contracts.ScopeThread, ref, "*", "*")),
		e.bus.Withdraw(ctx, contracts.StreamRequests, screenings.Subject()),
		e.bus.Shred(ctx, contracts.StreamDead, deadSubject(ref)),
		blob.Erase(ctx, e.bus.JS, ref),
	)
}

func (e eraser) redact(ctx context.Context, ref contracts.Ref, id string) error {
	state, err := e.journal.Load(ctx, ref)
	if err != nil {
		return err
	}
	pending := state.Family.Redacting
	if state.Family.Deleted { // An earlier attempt may have stored copies since the erasure.
		return e.erase(ctx, ref)
	}
	if pending == nil || pending.ID != id {
		return errNotPending
	}
	if err := e.journal.Redact(ctx, state); err != nil {
		return err
	}
	// A command that was turned down once, and accepted when it was repeated, is among them.
	if err := e.bus.Shred(ctx, contracts.StreamDead, deadSubject(ref)); err != nil {
		return err
	}
	// An agent's own record has any of the texts, in a form that only it knows.
	if err := (blob.Sessions{JS: e.bus.JS, Ref: ref}).Erase(ctx); err != nil {
		return err
	}
	for _, object := range pending.Objects {
		// A message can name another thread's object, which is for that thread to keep.
		if strings.HasPrefix(object, ref.Thread+"/") {
			if err := blob.Remove(ctx, e.bus.JS, ref.Project, object); err != nil {
				return err
			}
		}
	}
	if len(pending.Grants) > 0 {
		covered := func(g contracts.Grant) bool { return slices.Contains(pending.Grants, g.ID) }
		if err := e.untitle(ctx, ref, covered); err != nil {
			return err
		}
	}
	if state, err = e.journal.Load(ctx, ref); err != nil {
		return err
	}
	if state.Family.Deleted {
		return e.erase(ctx, ref)
	}
	return e.bus.Store(ctx, wire.InboxSubject(wire.FromSweep, ref, wire.Redacted+id), struct{}{})
}

// untitle erases the titles of some of the grants that were given in a family, as each is
// a call's command. A title is empty while the bucket's files may still have the old one.
func (e eraser) untitle(ctx context.Context, ref contracts.Ref, chosen func(contracts.Grant) bool) error {
	var grants []contracts.Grant
	for _, scope := range []contracts.Scope{contracts.ScopeThread, contracts.ScopeProject} {
		found, err := e.grants.List(ctx, wire.GrantKey(scope, ref, "*", "*"))
		if err != nil {
			return err
		}
		grants = append(grants, found...)
	}
	grants = slices.DeleteFunc(grants, func(g contracts.Grant) bool {
		return g.Ref != ref || g.Title == contracts.Erased || !chosen(g)
	})
	if len(grants) == 0 {
		return nil
	}
	if err := e.retitle(ctx, grants, ""); err != nil {
		return err
	}
	if err := e.grants.Scrub(ctx); err != nil {
		return err
	}
	return e.retitle(ctx, grants, contracts.Erased)
}

func (e eraser) retitle(ctx context.Context, grants []contracts.Grant, title string) error {
	for _, g := range grants {
		key := wire.GrantKey(g.Scope, g.Ref, g.Agent, g.Fingerprint)
		err := e.grants.Update(ctx, key, 0, 0, func(old *contracts.Grant) (*contracts.Grant, error) {
			if old == nil || old.ID != g.ID {
				return nil, bus.ErrSuperseded
			}
			retitled := *old
			retitled.Title, retitled.Prefix, retitled.Host = title, "", "" // Its fingerprint is what it matches by.
			return &retitled, nil
		})
		if unlessSuperseded(err) != nil {
			return err
		}
	}
	return nil
}
