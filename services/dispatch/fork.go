package dispatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
)

// forkPatience is how long a fork waits for an object of its source that cannot be read.
const forkPatience = 4 * time.Second

// prepareFork copies what a fork begins with, so that it outlives its source, and
// returns its first event. A second call finds the copies made. Its error is a
// refusal unless it is worth trying again.
func (d *dispatcher) prepareFork(ctx context.Context, ref contracts.Ref, c *contracts.Fork) (*contracts.ThreadCreated, error) {
	// The state machine answers for a name that is taken.
	if target, err := d.journal.Load(ctx, ref); err != nil || target.Family.Exists() || target.Family.Deleted {
		return nil, err
	}
	if store := d.store.Usage(); store.Past(bus.WorkMark) {
		return nil, store.Refusal()
	}
	source, err := d.existing(ctx, contracts.Ref{Project: ref.Project, Thread: c.From})
	if err != nil {
		return nil, err
	}
	at, err := d.forkPoint(ctx, source, c.Run)
	if err != nil {
		return nil, err
	}
	created, no := source.Family.Forking(c, at)
	if no == nil && c.Agent != "" {
		no, err = d.checkAgent(ctx, created.Setup)
	}
	if no != nil {
		return nil, no
	}
	to := blob.Copies{Checkpoints: blob.Checkpoints{JS: d.bus.JS, Ref: ref}}
	if err == nil {
		created.Fork.Transcript = fmt.Sprintf("%s/transcripts/%s.%d", ref.Thread, c.From, at.Through)
		if n := source.Family.Redactions; n > 0 { // An earlier attempt's copy may have the texts.
			created.Fork.Transcript += fmt.Sprint(".x", n)
		}
		err = d.copyTranscript(ctx, source, at, to, created.Fork.Transcript)
	}
	if err == nil {
		from := blob.Checkpoints{JS: d.bus.JS, Ref: source.Family.Ref}
		err = checkpoint.Copy(ctx, from.Open, to, created.Fork.Checkpoint)
	}
	return created, err
}

// forkPoint is the end of a run. By default it is where the root stands, which is the
// end of its latest run unless it has been rewound since.
func (d *dispatcher) forkPoint(ctx context.Context, source journal.State, run string) (thread.Point, error) {
	if rewound := source.Family.RewoundTo; run == "" && rewound != nil {
		return *rewound, nil
	}
	end, err := d.runEnd(ctx, source, run)
	if err != nil {
		return thread.Point{}, err
	}
	return thread.PointOf(end), nil
}

func (d *dispatcher) copyTranscript(ctx context.Context, source journal.State, at thread.Point, to blob.Copies, object string) error {
	project := source.Family.Ref.Project
	if held, err := to.Holds(ctx, object); held || err != nil {
		return err
	}
	replay := func(ctx context.Context, span wire.Span, see func(contracts.Event)) error {
		events := d.journal.Events
		if span.Through-span.After > contracts.MaxPage {
			events = d.journal.Scan
		}
		for event, err := range events(ctx, source, span.After) {
			if err != nil {
				return err
			}
			if event.Child == at.Child {
				see(event)
			}
			if event.Seq == span.Through {
				return nil
			}
		}
		return errors.New("it was deleted meanwhile") // The reading has gone on at its tombstone.
	}
	t, err := transcript.Read(ctx, d.bus.JS, transcript.Source{
		Project: project, Inherited: source.Family.Inherited(at.Child), Spans: source.Family.Conversation(at.Child, at.Through),
		Replay: replay, Patience: forkPatience,
	})
	if err != nil {
		return err
	}
	body, err := contracts.JSON.Marshal(t)
	if err != nil {
		return err
	}
	return blob.Write(ctx, d.bus.JS, source.Family.Ref, object, bytes.NewReader(body))
}

// forkObjection refuses a fork that could not be prepared, though NATS answered. No
// retry mends a damaged object.
func forkObjection(c *contracts.Fork, err error) *contracts.Refusal {
	if no, ok := errors.AsType[*contracts.Refusal](err); ok || err == nil {
		return no
	}
	return contracts.Refuse(contracts.CodeBusy, "thread %s could not be copied (%v): send the fork again, with a new id", c.From, contracts.Abridge(err.Error(), contracts.MaxReason))
}
