package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/retry"
)

// ErrNewerFormat means that a journal cannot be judged by this release's rules.
var ErrNewerFormat = errors.New("the journal was written by a later release: verify it with that release")

// family is the audit of one journal in a deployment.
type family struct {
	*Journal
	store store
	// revision is the stream sequence of the last commit read.
	revision uint64
	// tombstone is that of the commit which deleted the family.
	tombstone uint64
	// committed has the revision of each command, by the key of its indexed receipt.
	committed map[string]uint64
	report    Report
}

// record is a commit, with the one private field that shows where a report came from.
type record struct {
	contracts.Commit
	Mark *struct {
		// Loss is set if the mark is no report's.
		Loss  *struct{} `json:"loss"`
		Child string    `json:"child"`
		Epoch uint64    `json:"epoch"`
	} `json:"mark"`
}

func (f *family) audit(ctx context.Context, opts Options) error {
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	if err := f.compare(ctx, opts.Grace); err != nil {
		return err
	}
	for _, w := range f.workspaces() {
		if err := f.readBack(ctx, w); err != nil {
			return err
		}
	}
	f.summarize(opts.Overdue)
	return nil
}

func (f *family) catchUp(ctx context.Context) error {
	subject := contracts.EventsSubject(f.ref)
	return f.store.walk(ctx, contracts.StreamEvents, subject, f.revision, func(stored *bus.Stored) error {
		if err := f.fillHole(ctx, stored); err != nil {
			return err
		}
		return f.read(stored)
	})
}

// fillHole reads the copies of the commits that a redaction has removed before a stored one.
func (f *family) fillHole(ctx context.Context, next *bus.Stored) error {
	var c contracts.Commit
	if contracts.Unmarshal(next.Data, &c) != nil || f.skipsToTombstone(c) {
		return nil //nolint:nilerr // The reading of that commit reports it.
	}
	for f.seq+uint64(len(c.Events)) < c.Seq {
		before := f.seq
		copied, err := f.store.last(ctx, contracts.StreamRedacted, fmt.Sprintf("belay.redacted.%s.%d", f.ref, f.seq+1))
		if copied == nil {
			return err
		}
		copied.Sequence = next.Sequence
		if err := f.read(copied); err != nil || f.seq <= before {
			return err
		}
	}
	return nil
}

func (f *family) read(stored *bus.Stored) error {
	f.revision = stored.Sequence
	f.report.Threads = 1
	f.report.Commits++
	var r record
	if err := contracts.Unmarshal(stored.Data, &r); err != nil || r.Version < 1 || r.Version > contracts.FormatVersion {
		return f.unreadable(stored)
	}
	f.report.Events += len(r.Events)
	if _, known := f.committed[receiptKey(r.ID)]; r.Receipt != nil && !known {
		f.committed[receiptKey(r.ID)] = stored.Sequence
	}
	// A claim is marked with the epoch that it creates, and a release with the one that it ends.
	current := f.markIsCurrent(r)
	f.violate(f.Add(r.Commit)...)
	if f.deleted && f.tombstone == 0 {
		f.tombstone = stored.Sequence
	}
	if !current && !f.markIsCurrent(r) {
		f.violatef(stoppedMeansStopped, "a report from the stale epoch %d was accepted", r.Mark.Epoch)
	}
	return nil
}

func (f *family) markIsCurrent(r record) bool {
	if r.Mark == nil || r.Mark.Loss != nil {
		return true
	}
	t := f.byName[r.Mark.Child]
	return t != nil && t.env != nil && t.env.epoch == r.Mark.Epoch
}

// unreadable tells a later format, whose other fields may have any shape, from damage.
func (f *family) unreadable(stored *bus.Stored) error {
	if format := contracts.FormatOf(stored.Data); format > contracts.FormatVersion {
		return fmt.Errorf("%w (it has format %d, and this one reads %d)", ErrNewerFormat, format, contracts.FormatVersion)
	}
	f.violatef(intact, "message %d of %s is no commit", stored.Sequence, contracts.StreamEvents)
	return nil
}

func (f *family) violate(found ...Violation) {
	f.report.list(&f.report.Violations, listedPerFamily, found...)
}

func (f *family) violatef(guarantee int, format string, args ...any) {
	f.violate(Violation{guarantee, f.ref, f.seq, fmt.Sprintf(format, args...)})
}

// summarize counts what is in progress, and reports what has taken too long.
func (f *family) summarize(patience time.Duration) {
	overdue := func(guarantee int, since moment, allowed time.Duration, format string, args ...any) {
		if age := time.Since(since.time); age > patience+allowed {
			detail := fmt.Sprintf(format, args...) + " after " + age.Round(time.Second).String()
			f.report.list(&f.report.Overdue, listedPerFamily, Violation{guarantee, f.ref, since.seq, detail})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.stops)) {
		s := f.stops[id]
		if s.settled {
			continue
		}
		f.report.Stopping++
		var allowed time.Duration
		for _, env := range s.envs {
			allowed = max(allowed, env.stopTimeout)
		}
		overdue(stoppedMeansStopped, s.requested, allowed, "Stop %q has not settled", id)
	}
	for _, t := range f.threads {
		if t.run != nil && t.run.env != nil {
			f.report.Running++
		}
		if t.kind == contracts.ChildNative && t.atWork {
			f.report.Running++
		}
		if t.tearingDown() && t.stops == 0 {
			overdue(stoppedMeansStopped, t.env.closed, t.env.stopTimeout, "node %s has not torn environment %d down",
				t.env.node, t.env.epoch)
		}
		for _, q := range t.open {
			if q.deadline.IsZero() {
				overdue(noRequestStranded, q.raised, 0, "the approval service has not screened request %s", q.id)
			} else {
				overdue(noRequestStranded, moment{q.raised.seq, q.deadline}, 0, "request %s is past its deadline, and still open",
					q.id)
			}
		}
	}
}

// readBack reports a workspace's checkpoint that cannot be read twice, and is still the latest.
// One failure proves nothing: the thread may have been deleted, or be saved afresh, meanwhile.
func (f *family) readBack(ctx context.Context, w *workspace) error {
	if w.named { // Its checkpoints stay on its node.
		return nil
	}
	const tries = 4
	var failed contracts.Checkpoint
	for range tries {
		read := w.checkpoint
		damage := checkpoint.Check(ctx, blob.Checkpoints{JS: f.store.bus.JS, Ref: f.ref}.Open, read)
		if damage == nil || ctx.Err() != nil || bus.IsUnanswered(damage) {
			return damage
		}
		if err := f.catchUp(ctx); err != nil || f.deleted {
			return err
		}
		if read == w.checkpoint && read == failed {
			f.violate(Violation{workNeverLost, f.ref, f.seq, f.describeDamage(w, damage)})
			break
		}
		failed = read
	}
	return nil
}

func (f *family) describeDamage(w *workspace, damage error) string {
	whose := "the latest checkpoint"
	if owner := w.threads[0].name; owner != "" {
		whose += " of " + owner
	}
	remedy := "no node has the folder, so restore a backup, " +
		"or go back to an earlier run with `belay rewind` or `belay fork`"
	if node := w.node(); node != "" {
		remedy = fmt.Sprintf("`belay save %s --project %s` stores it again from node %s", f.ref.Thread, f.ref.Project, node)
	}
	return fmt.Sprintf("%s is damaged or missing (%v): %s", whose, damage, remedy)
}

// The pause between two looks at a family doubles, as most mismatches clear at once.
const (
	firstPause   = 5 * time.Millisecond
	longestPause = time.Second
)

// mismatch is a disagreement between the journal and another store.
type mismatch struct {
	Violation
	// effect is set if dispatch would end it by carrying out what it has committed.
	effect bool
}

// compare reports where the other stores disagree with the journal.
//
// No read spans two streams, so one look proves nothing. But each finding names a
// run, an epoch, a Stop or a request, and none of those comes back once it is over.
// A finding that every look repeats for the whole grace has therefore held
// throughout. Even that may be an effect that dispatch still owes. It is a violation
// only if nothing hindered dispatch, at the start of the grace or at its end.
func (f *family) compare(ctx context.Context, grace time.Duration) error {
	mismatches, err := f.look(ctx)
	if len(mismatches) == 0 {
		return err
	}
	// Most mismatches clear at once, and dispatch need not be asked about those.
	if mismatches, err = f.lasting(ctx, mismatches, min(grace, longestPause)); len(mismatches) == 0 {
		return err
	}
	before, err := f.hindrance(ctx)
	if err != nil {
		return err
	}
	if mismatches, err = f.lasting(ctx, mismatches, grace-min(grace, longestPause)); len(mismatches) == 0 {
		return err
	}
	after, err := f.hindrance(ctx)
	if err != nil {
		return err
	}
	// Dispatch may have caught up just before it was asked.
	mismatches, err = f.lasting(ctx, mismatches, 0)
	for _, d := range mismatches {
		d.Seq = f.seq
		if why := cmp.Or(after, before); why != "" && d.effect {
			d.Detail += ", while " + why
			f.report.list(&f.report.Overdue, listedPerFamily, d.Violation)
		} else {
			f.violate(d.Violation)
		}
	}
	return err
}

// lasting returns the mismatches that every look repeats for a time. It looks at least once.
func (f *family) lasting(ctx context.Context, mismatches []mismatch, span time.Duration) ([]mismatch, error) {
	deadline := time.Now().Add(span)
	for wait, last := firstPause, false; len(mismatches) > 0 && !last; wait = min(2*wait, longestPause) {
		if err := retry.Pause(ctx, min(wait, time.Until(deadline))); err != nil {
			return nil, err
		}
		last = !time.Now().Before(deadline)
		again, err := f.look(ctx)
		if err != nil {
			return nil, err
		}
		repeated := make(map[mismatch]bool, len(again))
		for _, d := range again {
			repeated[d] = true
		}
		mismatches = slices.DeleteFunc(mismatches, func(d mismatch) bool { return !repeated[d] })
	}
	return mismatches, nil
}

// hindrance says why dispatch may still owe the family an effect, if there is a reason.
//
// Stored input leaves the inbox only after its effects. Other input is in no stream, so
// an empty inbox proves nothing: dispatch may have died just after the commit, or the
// store may be refusing the effect. The question about its health shows both.
func (f *family) hindrance(ctx context.Context) (string, error) {
	if waits, err := f.store.has(ctx, contracts.StreamInbox, bus.FamilyInbox(f.ref, "*")); waits || err != nil {
		return "input for the thread waits for dispatch", err
	}
	if health, err := bus.AskHealth(ctx, f.store.bus.Conn); err == nil {
		return health.Problem, nil
	}
	return "dispatch does not answer", ctx.Err()
}

// reading is what the other stores hold for one family.
type reading struct {
	// leases and markers are by the rest of their key: a child's name, or nothing.
	leases, markers map[string][]byte
	// snapshot is the revision up to which receipts must be in the index.
	snapshot uint64
	receipts map[string][]byte
	// items has the runs and chores that have a work item, and the requests that have a screening.
	items map[string]bool
	// forgotten is set if a deleted family has more than its tombstone, and no erasure waits.
	forgotten bool
}

// look returns the disagreements that one reading shows. The journal is read last,
// so that it has the cause of whatever was seen.
func (f *family) look(ctx context.Context) ([]mismatch, error) {
	s, err := f.readStores(ctx)
	if err == nil {
		err = f.catchUp(ctx)
	}
	if err != nil {
		return nil, err
	}
	var mismatches []mismatch
	reportAs := func(effect bool) reporter {
		return func(guarantee int, format string, args ...any) {
			found := Violation{Guarantee: guarantee, Ref: f.ref, Detail: fmt.Sprintf(format, args...)}
			mismatches = append(mismatches, mismatch{found, effect})
		}
	}
	effect, damage := reportAs(true), reportAs(false)
	f.compareLeases(s, effect)
	f.compareMarkers(s, effect)
	if !f.deleted {
		f.compareReceipts(s, damage)
	} else if s.forgotten {
		effect(intact, "the deleted thread has commits, a snapshot or receipts left, and %s has no erasure for it",
			contracts.StreamRuns)
	}
	f.compareItems(s, effect)
	return mismatches, nil
}

func (f *family) readStores(ctx context.Context) (reading, error) {
	s := reading{
		leases: map[string][]byte{}, markers: map[string][]byte{}, receipts: map[string][]byte{},
		items: map[string]bool{},
	}
	name := f.ref.String()
	// A snapshot is written after its receipts, and so is read before them.
	stored, err := f.store.last(ctx, "KV_"+bus.BucketSnapshots, "$KV."+bus.BucketSnapshots+"."+name)
	if err != nil {
		return s, err
	}
	var snapshot struct {
		Revision uint64 `json:"revision"`
	}
	if stored != nil && contracts.Unmarshal(stored.Data, &snapshot) == nil {
		s.snapshot = snapshot.Revision
	}
	for bucket, into := range map[string]map[string][]byte{
		contracts.BucketLeases: s.leases, contracts.BucketStops: s.markers, bus.BucketReceipts: s.receipts,
	} {
		for _, filter := range []string{name, name + ".>"} {
			err := f.store.entries(ctx, bucket, filter, func(key string, value []byte) {
				into[strings.TrimPrefix(key[len(name):], ".")] = value
			})
			if err != nil {
				return s, err
			}
		}
	}
	queues := map[string]string{contracts.StreamRuns: "belay.work.*.*.", contracts.StreamRequests: "belay.screen."}
	for stream, prefix := range queues {
		err := f.store.walk(ctx, stream, prefix+name+".*", 0, func(item *bus.Stored) error {
			s.items[item.Subject[strings.LastIndexByte(item.Subject, '.')+1:]] = true
			return nil
		})
		if err != nil {
			return s, err
		}
	}
	if f.deleted {
		s.forgotten, err = f.forgotten(ctx, stored != nil && len(stored.Data) > 0 || len(s.receipts) > 0)
	}
	return s, err
}

func (f *family) forgotten(ctx context.Context, indexed bool) (bool, error) {
	first, err := f.store.next(ctx, contracts.StreamEvents, contracts.EventsSubject(f.ref), 0)
	if err != nil {
		return false, err
	}
	copies, err := f.store.has(ctx, contracts.StreamRedacted, "belay.redacted."+f.ref.String()+".*")
	if err != nil || !indexed && !copies && (first == nil || first.Sequence == f.tombstone) {
		return false, err
	}
	waits, err := f.store.has(ctx, contracts.StreamRuns, "belay.work.erase."+f.ref.String())
	return !waits, err
}

type reporter func(guarantee int, format string, args ...any)

// keyIn names an entry as `nats kv get` takes it.
func (f *family) keyIn(bucket, rest string) string {
	return strings.TrimSuffix(bucket+" "+f.ref.String()+"."+rest, ".")
}

func (f *family) compareLeases(s reading, report reporter) {
	for _, child := range slices.Sorted(maps.Keys(s.leases)) {
		var lease contracts.Lease
		switch t, key := f.byName[child], f.keyIn(contracts.BucketLeases, child); {
		case contracts.Unmarshal(s.leases[child], &lease) != nil:
			report(stoppedMeansStopped, "%s is no lease", key)
		case t == nil || t.env == nil || t.env.epoch != lease.Epoch || t.env.node != lease.Node:
			report(stoppedMeansStopped, "%s is a lease of node %q for environment %d, which is released or never was", key,
				lease.Node, lease.Epoch)
		}
	}
}

func (f *family) compareMarkers(s reading, report reporter) {
	for _, child := range slices.Sorted(maps.Keys(s.markers)) {
		var marker contracts.StopMarker
		switch key := f.keyIn(contracts.BucketStops, child); {
		case contracts.Unmarshal(s.markers[child], &marker) != nil:
			report(stoppedMeansStopped, "%s is no Stop marker", key)
		case f.stops[marker.Stop] == nil || f.stops[marker.Stop].settled:
			report(stoppedMeansStopped, "%s marks Stop %q, which is settled or never was", key, marker.Stop)
		}
	}
}

// receiptKey ends the key of a command's receipt in the index.
func receiptKey(id string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(id))) }

func (f *family) compareReceipts(s reading, report reporter) {
	for _, rest := range slices.Sorted(maps.Keys(s.receipts)) {
		var indexed struct {
			Receipt contracts.Receipt `json:"receipt"`
		}
		err := contracts.Unmarshal(s.receipts[rest], &indexed)
		given, ok := f.receipts[indexed.Receipt.ID]
		given.Detail, indexed.Receipt.Detail = "", "" // Only the journal need have it.
		if err != nil || !ok || given != indexed.Receipt || receiptKey(given.ID) != rest {
			report(sameReceipt, "%s is not the receipt that the journal has", f.keyIn(bus.BucketReceipts, rest))
		}
	}
	for _, rest := range slices.Sorted(maps.Keys(f.committed)) {
		if f.committed[rest] <= s.snapshot && s.receipts[rest] == nil {
			report(sameReceipt, "%s is missing, so a retry would be decided anew: delete %s",
				f.keyIn(bus.BucketReceipts, rest), f.keyIn(bus.BucketSnapshots, ""))
		}
	}
}

func (f *family) compareItems(s reading, report reporter) {
	for _, t := range f.threads {
		// An environment that is warm hears of its next run from its orders, and needs no item.
		if t.run != nil && t.env == nil && !s.items[t.run.id] {
			report(deliveredOnce, "run %s waits for a node, and %s has no work item for it", t.run.id, contracts.StreamRuns)
		}
		if id := f.chore(t); id > 0 && !s.items[fmt.Sprint("chore", id)] {
			report(workNeverLost, "the save or rewind of event %d waits for node %s, and %s has no work item for it", id,
				t.files.node(), contracts.StreamRuns)
		}
		for _, q := range t.open {
			if q.deadline.IsZero() && !s.items[q.id] {
				report(noRequestStranded, "request %s is unscreened, and %s has no screening for it", q.id,
					contracts.StreamRequests)
			}
		}
	}
}
