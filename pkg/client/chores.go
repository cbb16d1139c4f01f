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
	commit, err := c.commitOf(ctx, thread, receipt)
	if err != nil || !slices.ContainsFunc(commit, is[*contracts.SaveRequested]) {
		return folders, err
	}
	since, err := c.between(ctx, thread, receipt.Seq, seq)
	if err != nil {
		return nil, err
	}
	for _, f := range folders {
		ended := slices.ContainsFunc(since, func(e contracts.Event) bool { return e.Child == f.Child && is[*contracts.SaveEnded](e) })
		if !ended && !f.Away {
			return nil, ErrOvertaken
		}
	}
	for _, e := range slices.Concat(commit, since) {
		if moved, ok := e.Data.(*contracts.ThreadMoved); ok && moved.Lost != "" && (node == "" || moved.LeftNode == node) {
			folders = append(folders, contracts.Folder{Child: e.Child, Node: moved.LeftNode, Unsaved: moved.Lost, Discarded: true})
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
