package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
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

// AwaitRewind waits for the end of the Rewind that got the receipt.
func (c *Client) AwaitRewind(ctx context.Context, thread string, receipt contracts.Receipt) (*contracts.ThreadRewound, error) {
	requested, err := c.rewindOf(ctx, thread, receipt)
	if err != nil {
		return nil, err
	}
	var rewound *contracts.ThreadRewound
	after := requested.Seq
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

// rewindOf finds a receipt's RewindRequested. The receipt has the seq of the last
// event of that commit, which is usually a few events later.
func (c *Client) rewindOf(ctx context.Context, thread string, receipt contracts.Receipt) (contracts.Event, error) {
	const step = 16
	for through := receipt.Seq; through > 0; through -= min(through, step) {
		events, err := c.between(ctx, thread, through-min(through, step), through)
		if err != nil {
			return contracts.Event{}, err
		}
		for _, e := range slices.Backward(events) {
			if _, ok := e.Data.(*contracts.RewindRequested); ok {
				return e, nil
			}
		}
	}
	return contracts.Event{}, fmt.Errorf("receipt %s is not that of a rewind of thread %s", receipt.ID, thread)
}

// AwaitSave waits for the end of the Save that got the receipt, and returns the
// family's folders: all of them, or those on the node that the Save named. It does
// not wait for a folder that is Away.
func (c *Client) AwaitSave(ctx context.Context, thread, node string, receipt contracts.Receipt) ([]contracts.Folder, error) {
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
	events, err := c.between(ctx, thread, receipt.Seq, seq)
	if err != nil {
		return nil, err
	}
	for _, f := range folders {
		ended := slices.ContainsFunc(events, func(e contracts.Event) bool {
			_, ok := e.Data.(*contracts.SaveEnded)
			return ok && e.Child == f.Child
		})
		if !ended && !f.Away {
			return nil, ErrOvertaken
		}
	}
	return folders, nil
}

// AwaitArchive waits until an archived family's folders have been given up, and
// returns those that have not: each has Unsaved work, or is Away.
func (c *Client) AwaitArchive(ctx context.Context, thread string) (kept []contracts.Folder, err error) {
	err = c.until(ctx, thread, func(t contracts.Thread) (bool, error) {
		if t.Status != contracts.StatusArchived {
			return false, fmt.Errorf("thread %s is no longer archived: it is %s", thread, t.Status)
		}
		kept = t.Folders
		return !slices.ContainsFunc(kept, func(f contracts.Folder) bool {
			stays := !f.Saving && f.Unsaved != "" && !f.Discarded
			return !stays && !f.Away
		}), nil
	})
	return kept, err
}

// until asks for a thread's state until done is content with it. A watch would not
// do, as no event tells that a node has gone.
func (c *Client) until(ctx context.Context, thread string, done func(contracts.Thread) (bool, error)) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second/2) {
		t, err := c.Get(ctx, thread)
		if err != nil {
			return err
		}
		over, err := done(t)
		if over || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// between returns the events after one seq, up to and including another.
func (c *Client) between(ctx context.Context, thread string, after, through uint64) (events []contracts.Event, err error) {
	for after < through {
		page, err := c.Events(ctx, thread, contracts.EventsQuery{After: after, Limit: uint(min(through-after, contracts.MaxPage))})
		if err != nil || len(page.Events) == 0 {
			return events, err
		}
		events = append(events, page.Events...)
		after = events[len(events)-1].Seq
	}
	return events, nil
}
