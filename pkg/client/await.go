package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

var (
	// ErrNodeAway means that the node with a folder is not alive. What was asked of
	// it stands, and is done when it is back.
	ErrNodeAway = errors.New("the node that has the folder is gone")
	// ErrRewindFailed means that a rewind was accepted, and did not happen.
	ErrRewindFailed = errors.New("the rewind did not happen")
	// ErrOvertaken means that a save did not come to its end, so it proves nothing.
	ErrOvertaken = errors.New("a run started in the folder before it was saved")
)

// Await waits until a message is finished, or cannot go on without a person: see the Outcome's
// Result, Stage and Blocked. It does not return for a request, which someone has to answer.
func (c *Client) Await(ctx context.Context, thread string, q contracts.OutcomeQuery) (contracts.Outcome, error) {
	return c.await(ctx, thread, q, contracts.Outcome.UntilFinished)
}

// AwaitQuiet is Await that also waits for all that the message left going, as `belay run` does.
func (c *Client) AwaitQuiet(ctx context.Context, thread string, q contracts.OutcomeQuery) (contracts.Outcome, error) {
	return c.await(ctx, thread, q, contracts.Outcome.UntilQuiet)
}

func (c *Client) await(
	ctx context.Context, thread string, q contracts.OutcomeQuery, until func(contracts.Outcome) uint64,
) (contracts.Outcome, error) {
	outcome, err := c.Outcome(ctx, thread, q)
	if err != nil || until(outcome) != 0 {
		return outcome, err
	}
	q.At = cmp.Or(q.At, outcome.Seq)
	for step, err := range c.Follow(ctx, thread, q, outcome.Seq) {
		if err != nil || until(step.Outcome) != 0 {
			return step.Outcome, err
		}
	}
	return contracts.Outcome{}, ctx.Err()
}

// Step is an event, with an outcome that knows of it. That may know of later events too.
type Step struct {
	contracts.Event
	Outcome contracts.Outcome
}

// Follow is Watch for a reader who shows one message's work as it happens. The Outcome says
// which events are the message's, and at which to stop. Without a message, q.At is after by default.
// If the thread is deleted, it ends with that refusal.
func (c *Client) Follow(
	ctx context.Context, thread string, q contracts.OutcomeQuery, after uint64,
) iter.Seq2[Step, error] {
	q.At = cmp.Or(q.At, after)
	return func(yield func(Step, error) bool) {
		outcome := contracts.Outcome{Progress: contracts.Progress{Message: q.Message}}
		for e, err := range c.Watch(ctx, thread, after) {
			if err == nil && (outcome.Seq == 0 || e.MovesOutcomes() && e.Seq > outcome.Seq) {
				err = c.refresh(ctx, thread, q, &outcome, e.Seq)
			}
			if ctx.Err() != nil || !yield(Step{e, outcome}, err) || err != nil {
				return
			}
			if is[*contracts.ThreadDeleted](e) {
				yield(Step{}, contracts.Refuse(contracts.CodeDeleted, "thread %s was deleted", thread))
				return
			}
		}
	}
}

// refresh asks until it has an outcome that knows of the event seq. Like a watch, it outlasts an outage.
func (c *Client) refresh(
	ctx context.Context, thread string, q contracts.OutcomeQuery, outcome *contracts.Outcome, seq uint64,
) error {
	const again = 200 * time.Millisecond
	for behind := time.Duration(0); ; {
		switch fresh, err := c.Outcome(ctx, thread, q); {
		case isOutage(err):
		case refusedAs(err, contracts.CodeDeleted): // The last outcome serves for the events up to the tombstone.
			return nil
		case err != nil || fresh.Seq >= seq:
			*outcome = fresh
			return err
		case behind > times.StaleRead: // No server is behind for that long.
			return ErrLost
		default:
			behind += again
		}
		if err := retry.Pause(ctx, again); err != nil {
			return err
		}
	}
}

// AwaitStop waits for the outcome of the Stop that got the receipt.
func (c *Client) AwaitStop(ctx context.Context, thread string, r contracts.Receipt) (*contracts.StopSettled, error) {
	// A Stop that settles at once does so in the last event of its own commit.
	for event, err := range c.Watch(ctx, thread, max(r.Seq, 1)-1) {
		if err != nil {
			return nil, err
		}
		if settled, ok := event.Data.(*contracts.StopSettled); ok && settled.Stop == r.ID {
			return settled, nil
		}
	}
	return nil, ctx.Err()
}

// AwaitRewind waits for the end of the Rewind that got the receipt.
func (c *Client) AwaitRewind(
	ctx context.Context, thread string, receipt contracts.Receipt,
) (*contracts.ThreadRewound, error) {
	commit, err := c.commitOf(ctx, thread, receipt)
	if err != nil {
		return nil, err
	}
	requested := slices.IndexFunc(commit, is[*contracts.RewindRequested])
	if requested < 0 {
		return nil, fmt.Errorf("receipt %s is not that of a rewind of thread %s", receipt.ID, thread)
	}
	var rewound *contracts.ThreadRewound
	after := commit[requested].Seq
	err = c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		events, err := c.between(ctx, thread, after, t.Seq)
		if err != nil {
			return false, err
		}
		after = max(after, t.Seq)
		// A thread has one rewind at a time, so the next end is this one's.
		for _, e := range events {
			switch end := e.Data.(type) {
			case *contracts.ThreadRewound:
				rewound = end
				return true, nil
			case *contracts.RewindFailed:
				return false, fmt.Errorf("%w: %s", ErrRewindFailed, end.Error)
			default:
			}
		}
		for _, f := range t.Folders {
			if f.Child == "" && f.Away {
				return false, fmt.Errorf("%w (%s)", ErrNodeAway, f.Node)
			}
		}
		return false, nil
	})
	return rewound, err
}

// AwaitSave waits for the end of the Save that got the receipt, and returns the
// family's folders: all of them, or those on the node that the Save named. One that
// has left its node with discarded work is among them. It does not wait for one that is Away.
func (c *Client) AwaitSave(
	ctx context.Context, thread, node string, receipt contracts.Receipt,
) ([]contracts.Folder, error) {
	var (
		folders []contracts.Folder
		seq     uint64
	)
	err := c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		folders = slices.DeleteFunc(t.Folders, func(f contracts.Folder) bool { return node != "" && f.Node != node })
		seq = t.Seq
		return !slices.ContainsFunc(folders, func(f contracts.Folder) bool { return f.Saving && !f.Away }), nil
	})
	if err != nil {
		return nil, err
	}
	commit, err := c.commitOf(ctx, thread, receipt)
	if err != nil || !slices.ContainsFunc(commit, is[*contracts.SaveRequested]) {
		return folders, err
	}
	since, err := c.between(ctx, thread, receipt.Seq, seq)
	if err != nil {
		return nil, err
	}
	for _, f := range folders {
		endsSave := func(e contracts.Event) bool { return e.Child == f.Child && is[*contracts.SaveEnded](e) }
		if !f.Away && !slices.ContainsFunc(since, endsSave) {
			return nil, ErrOvertaken
		}
	}
	for _, e := range slices.Concat(commit, since) {
		if m, ok := e.Data.(*contracts.ThreadMoved); ok && m.Lost != "" && (node == "" || m.LeftNode == node) {
			left := contracts.Folder{Child: e.Child, Node: m.LeftNode, Unsaved: m.Lost, Discarded: true}
			folders = append(folders, left)
		}
	}
	return folders, nil
}

// AwaitArchive waits until an archived family's folders have been given up, and returns
// those that have not: each has Unsaved work, or is Away. It leaves out a Workspace with
// Dir, which is never given up.
func (c *Client) AwaitArchive(ctx context.Context, thread string) (kept []contracts.Folder, err error) {
	quarantined := func(c contracts.Child) bool { return c.Status == contracts.StatusQuarantined }
	pending := func(f contracts.Folder) bool { return !f.Away && (f.Saving || f.Unsaved == "" || f.Discarded) }
	err = c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		switch {
		case t.Workspace.Dir != "":
			return true, nil
		case t.Status == contracts.StatusQuarantined || slices.ContainsFunc(t.Children, quarantined):
			return false, fmt.Errorf("thread %s keeps its folders while it is quarantined", thread)
		case t.Status != contracts.StatusArchived && t.Status != contracts.StatusStopping:
			return false, fmt.Errorf("thread %s has been unarchived", thread)
		}
		kept = t.Folders
		return !slices.ContainsFunc(kept, pending), nil
	})
	return kept, err
}

// AwaitRedaction waits until the texts of the Redact that got the receipt are gone from the store.
func (c *Client) AwaitRedaction(
	ctx context.Context, thread string, receipt contracts.Receipt,
) (redacted *contracts.ThreadRedacted, err error) {
	commit, err := c.commitOf(ctx, thread, receipt)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(commit, is[*contracts.RedactionRequested]) {
		return nil, fmt.Errorf("receipt %s is not that of a redaction of thread %s", receipt.ID, thread)
	}
	after := receipt.Seq
	err = c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		events, err := c.between(ctx, thread, after, t.Seq)
		// A thread has one redaction at a time, so the next end is this one's.
		if i := slices.IndexFunc(events, is[*contracts.ThreadRedacted]); i >= 0 {
			redacted = events[i].Data.(*contracts.ThreadRedacted)
		}
		after += uint64(len(events))
		return redacted != nil, err
	})
	return redacted, err
}

// until asks for a thread's state until done is content with it. A watch would not
// do, as no event tells that a node has gone.
func (c *Client) until(ctx context.Context, thread string, done func(contracts.Thread) (bool, error)) error {
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, time.Second/2) {
		t, err := c.Get(ctx, thread)
		if err != nil {
			return err
		}
		over, err := done(t)
		if over || err != nil {
			return err
		}
		if err := retry.Pause(ctx, wait); err != nil {
			return err
		}
	}
}

// between returns the events after one seq, up to and including another.
func (c *Client) between(ctx context.Context, thread string, after, through uint64) ([]contracts.Event, error) {
	var events []contracts.Event
	for after < through {
		limit := uint(min(through-after, contracts.MaxPage))
		page, err := c.Events(ctx, thread, contracts.EventsQuery{After: after, Limit: limit})
		if err != nil || len(page.Events) == 0 {
			return events, err
		}
		events = append(events, page.Events...)
		after = events[len(events)-1].Seq
	}
	return events, nil
}

// commitOf returns the events of the commit that ends at a receipt's seq. They share their time.
func (c *Client) commitOf(ctx context.Context, thread string, receipt contracts.Receipt) ([]contracts.Event, error) {
	for span := uint64(16); ; span *= 4 {
		events, err := c.between(ctx, thread, receipt.Seq-min(receipt.Seq, span), receipt.Seq)
		if err != nil || len(events) == 0 {
			return nil, err
		}
		at := events[len(events)-1].Time
		first := slices.IndexFunc(events, func(e contracts.Event) bool { return e.Time.Equal(at) })
		if first > 0 || span >= receipt.Seq {
			return events[first:], nil
		}
	}
}

func is[T contracts.Payload](e contracts.Event) bool {
	_, ok := e.Data.(T)
	return ok
}
