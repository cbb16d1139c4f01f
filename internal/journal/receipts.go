package journal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// freshIDs is how many of the ids that were indexed last are remembered. A server
// that does not yet know that it has lost the lead answers reads without them.
const freshIDs = 512

// ErrBehind means that a read has ended before a commit that is known to exist.
var ErrBehind = errors.New("the server that answered is behind")

// answer is what a command id was told, and what it had asked.
type answer struct {
	Fingerprint string            `json:"fingerprint"`
	Receipt     contracts.Receipt `json:"receipt"`
}

func receiptKey(ref contracts.Ref, id string) string { return ref.String() + "." + digest(id) }

// repeat returns the receipt for a command whose id has been used, or nil.
func (j *Journal) repeat(ctx context.Context, e *entry, c thread.Command, fingerprint string) (*contracts.Receipt, error) {
	id := c.ID
	if _, recent := e.recent[id]; c.NewID && !recent {
		return nil, nil
	}
	switch first, err := j.answerTo(ctx, e, id); {
	case first == nil:
		return nil, err
	case first.Fingerprint == fingerprint:
		return &first.Receipt, nil
	default:
		conflict := contracts.Refuse(contracts.CodeIDConflict, "id %q was used for another command: give this one a new id", id).Receipt(id)
		conflict.Seq = first.Receipt.Seq
		return &conflict, nil
	}
}

func (j *Journal) answerTo(ctx context.Context, e *entry, id string) (*answer, error) {
	if first, found := e.recent[id]; found {
		return &first, nil
	}
	if !e.indexed {
		return nil, nil
	}
	// Until it is full, the list of fresh ids is the whole index.
	fresh := slices.Contains(e.fresh, digest(id))
	if !fresh && len(e.fresh) < freshIDs {
		return nil, nil
	}
	damaged := false
	first, err := j.receipts.IfDamaged(func(time.Time) answer {
		damaged = true
		return answer{}
	}).Get(ctx, receiptKey(e.Family.Ref, id))
	if damaged {
		if first, err = j.search(ctx, e.Family.Ref, id); errors.Is(err, ErrBehind) && !fresh {
			return nil, nil // Even a server that is behind would have an id that old.
		}
		return first, err
	}
	if first == nil && err == nil && fresh {
		return j.search(ctx, e.Family.Ref, id)
	}
	if first == nil || first.Receipt.Status != contracts.Refused {
		return first, err
	}
	// A detail may quote the command, and the index cannot be erased. So only the journal has it.
	for event, err := range j.Events(ctx, e.State, first.Receipt.Seq-1) {
		if err != nil {
			return nil, err
		}
		if refused, ok := event.Data.(*contracts.CommandRefused); ok {
			first.Receipt.Detail = refused.Detail
		}
		break
	}
	return first, nil
}

// search reads the whole journal for an id that is known to be in it.
func (j *Journal) search(ctx context.Context, ref contracts.Ref, id string) (*answer, error) {
	for c, err := range j.Commits(ctx, ref, 0, 0) {
		if err != nil {
			return nil, err
		}
		if c.ID == id && c.Receipt != nil {
			return &answer{Fingerprint: c.Fingerprint, Receipt: *c.Receipt}, nil
		}
	}
	return nil, ErrBehind
}

// index moves receipts out of an entry, and returns its fresh ids.
func (j *Journal) index(ctx context.Context, e *entry, ref contracts.Ref, receipts map[string]answer) (fresh []string, err error) {
	bySeq := func(a, b string) int { return cmp.Compare(receipts[a].Receipt.Seq, receipts[b].Receipt.Seq) }
	for _, id := range slices.SortedFunc(maps.Keys(receipts), bySeq) {
		indexed := receipts[id]
		indexed.Receipt.Detail = ""
		if err := j.receipts.Set(ctx, receiptKey(ref, id), 0, &indexed); err != nil {
			return nil, err
		}
		fresh = append(fresh, digest(id))
	}
	e.Lock()
	defer e.Unlock()
	fresh = slices.Concat(e.fresh, fresh)
	e.indexed, e.fresh = true, fresh[max(0, len(fresh)-freshIDs):]
	maps.DeleteFunc(e.recent, func(id string, _ answer) bool { _, done := receipts[id]; return done })
	return e.fresh, nil
}
