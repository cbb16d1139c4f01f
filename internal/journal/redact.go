package journal

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/wire"
)

// Redact carries out the redaction that is pending in a state. It replaces each commit
// that has one of the texts by a copy without them, and overwrites the keys of the
// snapshots. It is safe to repeat, also late.
func (j *Journal) Redact(ctx context.Context, at State) error {
	ref, redaction := at.Family.Ref, *at.Family.Redacting
	var seq uint64
	for c, err := range j.Commits(ctx, ref, 0, 0) {
		if err != nil {
			return err
		}
		// The request's own commit comes no later, and has no text to erase.
		if seq = c.Seq; seq >= at.Family.Seq {
			break
		}
		covered := slices.ContainsFunc(redaction.Events, func(r contracts.EventRange) bool { return r.First <= c.Seq && r.Last > c.follows() })
		switch {
		case c.Key != nil:
			err = j.bus.ShredMsg(ctx, contracts.StreamEvents, c.Revision)
		case covered && len(c.Events) > 0:
			err = j.replace(ctx, ref, c, redaction)
		}
		if err != nil {
			return err
		}
	}
	if seq < at.Family.Seq {
		return ErrBehind
	}
	return nil
}

func (j *Journal) replace(ctx context.Context, ref contracts.Ref, c Stored, redaction contracts.Redaction) error {
	subject := wire.CopySubject(ref, c.follows()+1)
	// The latest copy may lack more than c does. The expected sequence keeps an eraser that
	// was frozen from bringing back what a later redaction has removed.
	latest, err := j.bus.Last(ctx, contracts.StreamRedacted, subject)
	if err != nil {
		return err
	}
	copied, sequence, stored := c.Record, uint64(0), false
	if copied.CopyOf = c.Revision; latest != nil {
		sequence = latest.Sequence
		// After a restore or a lost tail, it may be the copy of a commit that this journal never had.
		if r, err := Decode(latest.Data); err == nil && len(r.Events) > 0 && r.Events[0].Time.Equal(c.Events[0].Time) {
			copied, stored = r, true
		}
	}
	if changed := copied.blank(redaction); !changed && !stored {
		return nil
	} else if changed {
		msg, err := copied.message(subject)
		if err == nil {
			sequence, err = j.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(sequence))
		}
		if err != nil {
			return err
		}
	}
	for {
		earlier, err := j.bus.Next(ctx, contracts.StreamRedacted, subject, 0)
		if err == nil && (earlier == nil || earlier.Sequence >= sequence) {
			break
		}
		if err == nil {
			err = j.bus.ShredMsg(ctx, contracts.StreamRedacted, earlier.Sequence)
		}
		if err != nil {
			return err
		}
	}
	if c.IsCopy() {
		return nil
	}
	return j.bus.ShredMsg(ctx, contracts.StreamEvents, c.Revision)
}

// without is for every reader, as a server that lags may still answer with an original.
func (r *Record) without(redactions []contracts.Redaction) {
	for _, redaction := range redactions {
		r.blank(redaction)
	}
}

// blank changes the events in place, and reports whether they had any text.
func (r *Record) blank(redaction contracts.Redaction) bool {
	if !redact.Blank(r.Events, redaction) {
		return false
	}
	if r.Receipt != nil && r.Receipt.Detail != "" {
		r.Receipt.Detail = contracts.Erased
	}
	return true
}
