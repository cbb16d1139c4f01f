package blob

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

// pageSize bounds what a sweep keeps in memory, and what it repeats if it is interrupted.
const pageSize = 2000

// uploadID matches the ids of Belay's own uploads, and takes out the threadTag.
var uploadID = regexp.MustCompile(`^([0-9a-f]{16})(?:[0-9a-f]{16})?[A-Z2-7]{26}$`)

// Sweep goes through what a project stored before a time, a page at a time. The store keeps
// the place that has been reached, so each message is looked at once, however many sweeps there are.
type Sweep struct {
	bucket bucket
	before time.Time
	after  uint64
	// names are the project's objects by threadTag, once they have been needed.
	names map[string][]string
}

// Page is a part of a Sweep.
type Page struct {
	// Objects are those that were stored or renewed in it, and perhaps again since.
	Objects []Aged
	// undescribed are the ids of the uploads that have chunks in it, but no description.
	undescribed map[string]bool
	last        uint64
}

// Aged is an object whose times.ObjectGrace is over.
type Aged struct {
	Name, Thread string
	Kind         Kind
	described    uint64
}

// Kind says what an object is kept for.
type Kind int

// Each kind goes when its thread is deleted.
const (
	// Kept stays until then.
	Kept Kind = iota
	// Attachment is needed if a message of its thread names it.
	Attachment
	// Content is needed if its thread exists, or a message of any other names it. It is
	// an output, or an attachment from a backup or an earlier release.
	Content
	// Copy is needed if its thread exists. Otherwise a fork has left it.
	Copy
)

func kindOf(info *jetstream.ObjectInfo) Kind {
	switch {
	case info.Metadata[shared] != "" || !uploadID.MatchString(info.NUID):
		return Kept
	case copiedByFork.MatchString(info.Name):
		return Copy
	case !namedByContent.MatchString(info.Name):
		return Kept
	case info.Metadata[offered] != "":
		return Attachment
	}
	return Content
}

// place is where a sweep notes the last sequence that it is done with. No upload's id has a dot.
func (b bucket) place() string { return b.chunks("") + "swept.through" }

// NewSweep goes on where the last one ended. It returns nil if there is nothing to look at.
func NewSweep(ctx context.Context, js jetstream.JetStream, project string, before time.Time) (*Sweep, error) {
	s := &Sweep{bucket: bucketOf(js, project), before: before}
	b := s.bucket
	place, err := b.Last(ctx, b.stream(), b.place())
	if err != nil {
		return nil, err
	}
	if place != nil {
		after, _ := strconv.ParseUint(string(place.Data), 10, 64) // A damaged one starts it afresh.
		s.after = min(after, place.Sequence)
	}
	next, err := b.Next(ctx, b.stream(), ">", s.after)
	if next == nil || err != nil || !next.Time.Before(before) || next.Subject == b.place() && s.isLast(ctx, next) {
		return nil, err
	}
	return s, nil
}

func (s *Sweep) isLast(ctx context.Context, stored *bus.Stored) bool {
	next, err := s.bucket.Next(ctx, s.bucket.stream(), ">", stored.Sequence)
	return next == nil && err == nil
}

// Next returns the page after the last that is done, or nil.
func (s *Sweep) Next(ctx context.Context) (*Page, error) {
	b := s.bucket
	// It sends no bodies, of which the chunks' are large.
	consumer, remove, err := b.Temporary(ctx, b.stream(), s.after, jetstream.ConsumerConfig{HeadersOnly: true})
	if err != nil {
		return nil, err
	}
	defer remove()
	pending := int(min(consumer.CachedInfo().NumPending, pageSize)) //nolint:gosec // It is at most pageSize.
	if pending == 0 {
		return nil, nil
	}
	batch, err := consumer.Fetch(pending, jetstream.FetchMaxWait(times.Exchange))
	if err != nil {
		return nil, err
	}
	page, delivered := &Page{undescribed: map[string]bool{}}, uint64(0)
	for msg := range batch.Messages() {
		meta, err := msg.Metadata()
		if err != nil {
			return nil, err
		}
		// What was lost on the way comes with the next page.
		delivered++
		if meta.Sequence.Consumer != delivered || !meta.Timestamp.Before(s.before) {
			break
		}
		if err := s.note(ctx, page, msg.Subject(), meta.Sequence.Stream); err != nil {
			return nil, err
		}
	}
	if page.last == 0 {
		return nil, nil
	}
	return page, nil
}

func (s *Sweep) note(ctx context.Context, page *Page, subject string, seq uint64) error {
	b := s.bucket
	page.last = seq
	if id, isChunk := strings.CutPrefix(subject, b.chunks("")); isChunk {
		page.undescribed[id] = true
		return nil
	}
	stored, err := b.Next(ctx, b.stream(), subject, seq-1)
	info := new(jetstream.ObjectInfo)
	if stored == nil || stored.Sequence != seq || json.Unmarshal(stored.Data, info) != nil ||
		subject != b.description(info.Name) {
		return err
	}
	delete(page.undescribed, info.NUID)
	if info.Deleted && info.NUID == "" { // A sweep was interrupted in Remove.
		return b.forget(ctx, info.Name, seq, nil)
	}
	if thread, _, owned := strings.Cut(info.Name, "/"); owned && contracts.CheckName("thread", thread) == nil {
		page.Objects = append(page.Objects, Aged{Name: info.Name, Thread: thread, Kind: kindOf(info), described: seq})
	}
	return nil
}

// Remove shreds an object, and reports whether it has. It spares one that has been stored
// or renewed since, which a later page has again.
func (s *Sweep) Remove(ctx context.Context, o Aged) (bool, error) {
	b := s.bucket
	gone := &jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: o.Name}, Bucket: b.name, Deleted: true}
	seq, err := b.describe(ctx, gone, jetstream.WithExpectLastSequencePerSubject(o.described))
	if bus.IsConflict(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, b.forget(ctx, o.Name, seq, nil)
}

// Done shreds the page's uploads that were cut off, and notes the place.
func (s *Sweep) Done(ctx context.Context, page *Page) error {
	b := s.bucket
	for _, id := range slices.Sorted(maps.Keys(page.undescribed)) {
		cutOff, err := s.isCutOff(ctx, id, page.last)
		if cutOff {
			err = b.Shred(ctx, b.stream(), b.chunks(id))
		}
		if err != nil {
			return err
		}
	}
	s.after = page.last
	_, err := b.store(ctx, &nats.Msg{
		Subject: b.place(), Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}},
		Data: strconv.AppendUint(nil, s.after, 10),
	})
	return err
}

// isCutOff reports whether an upload ended by the sequence last, and no object has it.
func (s *Sweep) isCutOff(ctx context.Context, id string, last uint64) (bool, error) {
	b, parts := s.bucket, uploadID.FindStringSubmatch(id)
	if parts == nil {
		return false, nil
	}
	if later, err := b.Next(ctx, b.stream(), b.chunks(id), last); later != nil || err != nil {
		return false, err
	}
	if s.names == nil {
		names, err := b.list(ctx)
		if err != nil {
			return false, err
		}
		s.names = map[string][]string{}
		for _, name := range names {
			s.names[threadTag(name)] = append(s.names[threadTag(name)], name)
		}
	}
	for _, name := range s.names[parts[1]] {
		if info, _, err := b.current(ctx, name); !errors.Is(err, ErrNotFound) && (err != nil || info.NUID == id) {
			return false, err
		}
	}
	return true, nil
}

// Erase shreds every object whose name starts with the thread's and a slash, and what
// the thread's uploads left when they were cut off.
func Erase(ctx context.Context, js jetstream.JetStream, ref contracts.Ref) error {
	names, err := List(ctx, js, ref.Project)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, ref.Thread+"/") })
	return bucketOf(js, ref.Project).shred(ctx, threadTag(ref.Thread), names...)
}

// Remove shreds an object, if it is there, and the earlier uploads under its name.
func Remove(ctx context.Context, js jetstream.JetStream, project, object string) error {
	return bucketOf(js, project).shred(ctx, objectTag(object), object)
}

// shred removes objects, and the uploads whose ids start with tag. It can be repeated
// after a failure at any point.
func (b bucket) shred(ctx context.Context, tag string, objects ...string) error {
	// They are listed first, which spares an upload that begins because its object has gone.
	prefix := b.chunks("")
	uploads, err := b.Subjects(ctx, b.stream(), prefix+"*")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	tagged := func(id string) bool { return strings.HasPrefix(id, tag) }
	for _, object := range objects {
		var last *bus.Stored
		if err == nil {
			last, err = b.Last(ctx, b.stream(), b.description(object))
		}
		if last != nil && err == nil {
			err = b.forget(ctx, object, last.Sequence, tagged)
		}
	}
	for _, subject := range uploads {
		if err == nil && tagged(subject[len(prefix):]) {
			err = b.Shred(ctx, b.stream(), subject)
		}
	}
	return err
}

// forget shreds an object's descriptions up to the sequence last, each after its chunks,
// which could not be found without it. It leaves the uploads that found, if not nil, picks.
func (b bucket) forget(ctx context.Context, object string, last uint64, found func(id string) bool) error {
	return b.Walk(ctx, b.stream(), b.description(object), bus.Span{Before: last + 1}, func(stored *bus.Stored) error {
		info := new(jetstream.ObjectInfo)
		if json.Unmarshal(stored.Data, info) == nil && contracts.CheckName("object", info.NUID) == nil &&
			(found == nil || !found(info.NUID)) {
			if err := b.Shred(ctx, b.stream(), b.chunks(info.NUID)); err != nil {
				return err
			}
		}
		return b.ShredMsg(ctx, b.stream(), stored.Sequence)
	})
}
