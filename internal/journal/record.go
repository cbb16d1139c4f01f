package journal

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// Errors that no retry can mend.
var (
	// ErrNewerFormat means that this release must not touch the journals.
	ErrNewerFormat = errors.New("the journal was written by a later release: upgrade this service")
	// ErrBroken means that one family cannot go on. The others can.
	ErrBroken = errors.New("the thread's journal cannot be continued")
)

// Record is a commit as it is stored: the public part, and the private.
type Record struct {
	contracts.Commit
	// Fingerprint tells a command's retry from another command with its id.
	Fingerprint string     `json:"fingerprint,omitempty"`
	Mark        *wire.Mark `json:"mark,omitempty"`
	// Runs counts the family's runs so far, so that one can be searched for.
	Runs uint64 `json:"runs,omitempty"`
	// ActiveAt is when the family was last used, if this commit is no use of it. With
	// Archived, it lets retention judge a family by its last commit alone.
	ActiveAt time.Time `json:"active_at,omitempty,omitzero"`
	Archived bool      `json:"archived,omitempty"`
	// Key opens the snapshot that was taken here. Such a commit holds nothing else.
	Key []byte `json:"key,omitempty"`
	// CopyOf is the revision of the commit that this redacted copy stands for.
	CopyOf uint64 `json:"copy_of,omitempty"`
	// Remains is all that a commit after the tombstone holds.
	Remains *ledger.Remains `json:"remains,omitempty"`
}

// Change is what the commit does to its family.
func (r Record) Change() thread.Change { return thread.Change{Mark: r.Mark, Events: r.Events} }

// IsTombstone reports whether the commit is a tombstone, or follows one.
func (r Record) IsTombstone() bool { return r.Remains != nil || r.Change().Deletes() }

// Redacts reports whether the commit ends a redaction. What was read before it must then
// be read again.
func (r Record) Redacts() bool {
	return slices.ContainsFunc(r.Events, func(e contracts.Event) bool {
		_, is := e.Data.(*contracts.ThreadRedacted)
		return is
	})
}

// follows returns the last event before the commit.
func (r Record) follows() uint64 { return r.Seq - uint64(len(r.Events)) }

// describe makes r a commit, with no events yet, after which the family is f, at the time now.
func (r *Record) describe(f *thread.Family, now time.Time) {
	r.Version, r.Events = contracts.FormatVersion, []contracts.Event{}
	r.Seq, r.Runs, r.Archived = f.Seq, f.Runs, f.Archived
	if !f.ActiveAt.Equal(now) {
		r.ActiveAt = f.ActiveAt
	}
}

// Decode reads a stored commit.
func Decode(body []byte) (Record, error) {
	var r Record
	err := contracts.Unmarshal(body, &r)
	if err != nil {
		r.Version = contracts.FormatOf(body)
	}
	switch {
	case r.Version > contracts.FormatVersion:
		return r, fmt.Errorf("%w (it has format %d, and this release reads %d)",
			ErrNewerFormat, r.Version, contracts.FormatVersion)
	case err != nil:
		return r, fmt.Errorf("%w: %w", ErrBroken, err)
	case r.Version < 1:
		return r, fmt.Errorf("%w: it holds a message that is no commit", ErrBroken)
	}
	return r, nil
}

// ApplyTo returns the family after the commit.
func (r Record) ApplyTo(f *thread.Family) (next *thread.Family, err error) {
	defer contain(&err)
	if r.follows() != f.Seq && !r.Change().Deletes() {
		return nil, fmt.Errorf("%w: the events after %d are missing", ErrBroken, f.Seq)
	}
	return f.Apply(r.Change()), nil
}

// contain keeps a broken invariant in one family from ending the process, which
// the redelivered input would then do again, for ever.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", ErrBroken, cause)
	}
}

func (r Record) message(subject string) (*nats.Msg, error) {
	msg, err := bus.Message(subject, r)
	var types []string
	for _, e := range r.Events {
		if !slices.Contains(types, string(e.Type)) {
			types = append(types, string(e.Type))
		}
	}
	if len(types) > 0 {
		msg.Header.Set(contracts.HeaderEvents, strings.Join(types, " "))
	}
	return msg, err
}

// fingerprint covers a command's meaning, whatever its encoding and spelling.
// Commands that could not be read have their objection as their meaning.
func fingerprint(c thread.Command) (string, error) {
	var meaning any = c.Body
	if c.Body == nil {
		meaning = c.Objection.Code
	}
	// A Value sorts its keys, and so outlives any reordering of the struct.
	canonical, err := contracts.ValueOf(meaning)
	return digest(string(c.Verb) + " " + string(canonical)), err
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }
