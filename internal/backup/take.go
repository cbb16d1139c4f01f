package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/journal"
)

const (
	journalPrefix = "belay.events."
	everyJournal  = journalPrefix + ">"
	copyPrefix    = "belay.redacted."
	chunkSize     = 256 << 10
	// stall is how long a server may be silent before a copy is given up.
	stall = time.Minute
)

// keptBuckets do not follow from the journals.
var keptBuckets = []string{bus.BucketGrants, contracts.BucketRoster, contracts.BucketDrains}

type taker struct {
	bus *bus.Bus
	out writer
	Summary
	// cut is the sequence of the last commit that counts.
	cut uint64
	// alive has each family that is in the file, and is false once its tombstone is.
	alive map[contracts.Ref]bool
	// latest has what each family needs to go on, and whole the objects that the file has.
	latest map[contracts.Ref]latest
	whole  map[object]bool
	// incomplete has the families that need more than that.
	incomplete map[contracts.Ref]bool
}

// Take writes a backup. It only reads the deployment, which may be at work.
func Take(ctx context.Context, b *bus.Bus, to io.Writer) (Summary, error) {
	if restoring, err := b.Restoring(ctx); restoring || err != nil {
		return Summary{}, cmp.Or(err, bus.ErrRestoring)
	}
	out, err := newWriter(to)
	if err != nil {
		return Summary{}, err
	}
	t := &taker{
		bus: b, out: out, Summary: Summary{TakenAt: time.Now().UTC()},
		alive: map[contracts.Ref]bool{}, latest: map[contracts.Ref]latest{},
		whole: map[object]bool{}, incomplete: map[contracts.Ref]bool{},
	}
	steps := []func(context.Context) error{t.journals, t.copies, t.objects, t.checkpoints, t.buckets, t.tombstones}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Summary{}, err
		}
	}
	for ref, alive := range t.alive {
		if alive {
			t.Threads++
		}
		if alive && t.incomplete[ref] {
			t.Incomplete = append(t.Incomplete, ref.String())
		}
	}
	slices.Sort(t.Incomplete)
	return t.Summary, errors.Join(out.put(record{End: &t.Summary}), out.Close())
}

func (t *taker) journals(ctx context.Context) error {
	last, err := t.bus.Last(ctx, contracts.StreamEvents, everyJournal)
	if last == nil {
		return err
	}
	t.cut = last.Sequence
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	silence := time.AfterFunc(stall, func() {
		end(fmt.Errorf("%s sent nothing for %s: check the servers", contracts.StreamEvents, stall))
	})
	defer silence.Stop()
	// If the commit at the cut is erased meanwhile, its tombstone comes after it.
	reached := errors.New("the cut is reached")
	take := func(msg jetstream.Msg, meta *jetstream.MsgMetadata) (err error) {
		silence.Reset(stall)
		if meta.Sequence.Stream <= t.cut {
			err = t.commit(msg.Subject(), msg.Headers(), msg.Data())
		}
		if err == nil && meta.Sequence.Stream >= t.cut {
			return reached
		}
		return err
	}
	if err = t.bus.Follow(ctx, contracts.StreamEvents, everyJournal, 0, take); errors.Is(err, reached) {
		return nil
	}
	return cmp.Or(err, context.Cause(ctx))
}

func (t *taker) commit(subject string, header nats.Header, body []byte) error {
	c := &commit{Header: map[string][]string{}, Body: body}
	c.Ref = contracts.RefOf(strings.TrimPrefix(subject, journalPrefix))
	if c.Check() != nil {
		return nil //nolint:nilerr // Dispatch did not write it, and never reads it.
	}
	for name, values := range header {
		if !strings.HasPrefix(name, "Nats-") { // Those are conditions on the old stream's sequences.
			c.Header[name] = values
		}
	}
	t.Commits++
	t.alive[c.Ref] = !c.isTombstone()
	t.latest[c.Ref] = t.latest[c.Ref].follow(c)
	return t.out.put(record{Commit: c})
}

// isTombstone reports whether the commit is a tombstone, or one of those without events that follow it.
func (c *commit) isTombstone() bool {
	if nats.Header(c.Header).Get(contracts.HeaderEvents) != "" && !c.mayHave(new(contracts.ThreadDeleted)) {
		return false
	}
	r, err := journal.Decode(c.Body)
	return err == nil && r.IsTombstone()
}

// mayHave looks for a type of event in the commit's header, which spares most commits their decoding.
func (c *commit) mayHave(event contracts.Payload) bool {
	return strings.Contains(nats.Header(c.Header).Get(contracts.HeaderEvents), string(contracts.TypeOf(event)))
}

// copies come after the journals, as a commit that was missing there had its copy by then.
func (t *taker) copies(ctx context.Context) error {
	subjects, err := t.bus.Subjects(ctx, contracts.StreamRedacted, copyPrefix+">")
	for _, subject := range subjects {
		stored, err := t.bus.Last(ctx, contracts.StreamRedacted, subject)
		ref := contracts.RefOf(strings.TrimPrefix(subject[:strings.LastIndexByte(subject, '.')], copyPrefix))
		if stored != nil && t.alive[ref] {
			err = t.out.put(record{Copy: &commit{Ref: ref, Body: stored.Data}})
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (t *taker) objects(ctx context.Context) error {
	projects, err := t.bus.Projects(ctx)
	for _, project := range projects {
		names, err := blob.List(ctx, t.bus.JS, project)
		for _, name := range names {
			if err == nil {
				err = t.object(ctx, object{project, name})
			}
		}
		if err != nil {
			return fmt.Errorf("copy the objects of project %s: %w", project, err)
		}
	}
	return err
}

// object tries again for one that is being stored a second time. A project's users can
// write anything to their store, so one that stays unreadable does not fail the backup.
func (t *taker) object(ctx context.Context, o object) error {
	for range 3 {
		switch err := t.copy(ctx, o); {
		case errors.Is(err, blob.ErrNotFound):
			return nil
		case !errors.Is(err, blob.ErrChanged) && !errors.Is(err, jetstream.ErrDigestMismatch):
			return err
		}
		if err := t.out.put(record{Lost: true}); err != nil {
			return err
		}
	}
	t.Damaged = append(t.Damaged, o.Project+"/"+o.Name)
	return nil
}

func (t *taker) copy(ctx context.Context, o object) error {
	from, err := blob.Open(ctx, t.bus.JS, o.Project, o.Name)
	if err != nil {
		return err
	}
	defer from.Close()
	chunk := make([]byte, chunkSize)
	for err = t.out.put(record{Object: &o}); err == nil; {
		var n int
		if n, err = from.Read(chunk); n > 0 {
			err = cmp.Or(t.out.put(record{Chunk: chunk[:n]}), err)
		}
	}
	if err != io.EOF { //nolint:errorlint // One that wraps it is a lost connection.
		return err
	}
	t.Objects++
	t.whole[o] = true
	return t.out.put(record{Whole: true})
}

func (t *taker) buckets(ctx context.Context) error {
	for _, bucket := range keptBuckets {
		prefix := "$KV." + bucket + "."
		// The list comes first: a walk would never end on a bucket that is busy.
		subjects, err := t.bus.Subjects(ctx, "KV_"+bucket, prefix+">")
		if err != nil {
			return fmt.Errorf("list %s: %w", bucket, err)
		}
		for _, subject := range subjects {
			stored, err := t.bus.Last(ctx, "KV_"+bucket, subject)
			if stored != nil && len(stored.Data) > 0 && !t.orphan(bucket, stored.Data) {
				err = t.out.put(record{Entry: &entry{bucket, strings.TrimPrefix(subject, prefix), stored.Data}})
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// orphan reports whether a value is a grant for a thread that began after the cut.
// Whoever took that name after a restore would inherit it.
func (t *taker) orphan(bucket string, value []byte) bool {
	var grant contracts.Grant
	return bucket == bus.BucketGrants && contracts.Unmarshal(value, &grant) == nil &&
		grant.Scope == contracts.ScopeThread && !t.alive[grant.Ref]
}

// tombstones adds those that were committed after the cut, and what follows them.
func (t *taker) tombstones(ctx context.Context) error {
	isTombstone := func(s *bus.Stored) bool {
		return s != nil && (&commit{Header: s.Header, Body: s.Data}).isTombstone()
	}
	take := func(s *bus.Stored) error {
		if !isTombstone(s) {
			return nil
		}
		return t.commit(s.Subject, s.Header, s.Data)
	}
	subjects, err := t.bus.Subjects(ctx, contracts.StreamEvents, everyJournal)
	for _, subject := range subjects {
		last, err := t.bus.Last(ctx, contracts.StreamEvents, subject)
		if err == nil && isTombstone(last) {
			err = t.bus.Walk(ctx, contracts.StreamEvents, subject, bus.Span{After: t.cut, Before: last.Sequence + 1}, take)
		}
		if err != nil {
			return err
		}
	}
	return err
}

// latest has the latest checkpoint of each thread of a family, by its child id. Threads
// that share a workspace share the pointer. It is nil if the checkpoints stay on a node.
//
// It stands in for the family's whole state, which is too large to keep for every family.
type latest map[string]*contracts.Checkpoint

// aboutFiles are the events that follow reads.
var aboutFiles = []contracts.Payload{
	new(contracts.ThreadCreated), new(contracts.ChildCreated), new(contracts.WorkspacePrepared),
	new(contracts.CheckpointTaken), new(contracts.ThreadRewound),
}

// follow returns l after a commit.
func (l latest) follow(c *commit) latest {
	if !slices.ContainsFunc(aboutFiles, c.mayHave) {
		return l
	}
	r, _ := journal.Decode(c.Body) // A damaged commit is copied as it is, and is for `belay verify` to report.
	for _, e := range r.Events {
		if created, ok := e.Data.(*contracts.ThreadCreated); ok && created.Workspace.Dir == "" {
			l = latest{"": new(contracts.Checkpoint)}
		}
		l.enter(e)
	}
	return l
}

func (l latest) enter(e contracts.Event) {
	if child, ok := e.Data.(*contracts.ChildCreated); ok && l[child.Parent] != nil {
		l[e.Child] = l[child.Parent]
		if child.Checkout {
			l[e.Child] = new(*l[child.Parent])
		}
	}
	at := l[e.Child]
	if at == nil {
		return
	}
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		if data.Fork != nil {
			*at = data.Fork.Checkpoint
		}
	case *contracts.WorkspacePrepared:
		if data.Number >= at.Number { // A thread that shares the folder may have got further.
			*at = data.Checkpoint
		}
	case *contracts.CheckpointTaken:
		*at = data.Checkpoint
	case *contracts.ThreadRewound:
		*at = data.Checkpoint
	}
}

// checkpoints finds the families whose latest checkpoints the file does not have whole.
func (t *taker) checkpoints(ctx context.Context) error {
	for ref, l := range t.latest {
		read := map[contracts.Checkpoint]bool{}
		for _, c := range l {
			if read[*c] {
				continue
			}
			read[*c] = true
			switch damage := checkpoint.Check(ctx, t.copied(ref), *c); {
			case damage == nil:
			case ctx.Err() != nil || bus.IsUnanswered(damage):
				return fmt.Errorf("read the checkpoints of %s: %w", ref, damage)
			default:
				t.incomplete[ref] = true
			}
		}
	}
	return nil
}

// copied reads from the store what the file has. An object may have been mended since
// it was left out.
func (t *taker) copied(ref contracts.Ref) checkpoint.Source {
	return func(ctx context.Context, commit string) (io.ReadCloser, error) {
		if !t.whole[object{ref.Project, contracts.CheckpointObject(ref.Thread, commit)}] {
			return nil, errors.New("it is not in the backup")
		}
		return blob.Checkpoints{JS: t.bus.JS, Ref: ref}.Open(ctx, commit)
	}
}
