package verify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// sight is what the other stores hold for one family.
type sight struct {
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
func (f *family) look(ctx context.Context) ([]doubt, error) {
	s, err := f.see(ctx)
	if err == nil {
		err = f.catchUp(ctx)
	}
	if err != nil {
		return nil, err
	}
	var doubts []doubt
	doubting := func(effect bool) doubter {
		return func(guarantee int, format string, args ...any) {
			doubts = append(doubts, doubt{Violation{Guarantee: guarantee, Ref: f.ref, Detail: fmt.Sprintf(format, args...)}, effect})
		}
	}
	effect, damage := doubting(true), doubting(false)
	f.doubtLeases(s, effect)
	f.doubtMarkers(s, effect)
	if !f.deleted {
		f.doubtReceipts(s, damage)
	} else if s.forgotten {
		effect(intact, "the deleted thread has commits, a snapshot or receipts left, and %s has no erasure for it", contracts.StreamRuns)
	}
	f.doubtItems(s, effect)
	return doubts, nil
}

func (f *family) see(ctx context.Context) (sight, error) {
	s := sight{leases: map[string][]byte{}, markers: map[string][]byte{}, receipts: map[string][]byte{}, items: map[string]bool{}}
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
	for stream, prefix := range map[string]string{contracts.StreamRuns: "belay.work.*.*.", contracts.StreamRequests: "belay.screen."} {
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

type doubter func(guarantee int, format string, args ...any)

// keyIn names an entry as `nats kv get` takes it.
func (f *family) keyIn(bucket, rest string) string {
	return strings.TrimSuffix(bucket+" "+f.ref.String()+"."+rest, ".")
}

func (f *family) doubtLeases(s sight, doubt doubter) {
	for _, child := range slices.Sorted(maps.Keys(s.leases)) {
		var lease contracts.Lease
		switch t, key := f.byName[child], f.keyIn(contracts.BucketLeases, child); {
		case contracts.Unmarshal(s.leases[child], &lease) != nil:
			doubt(stoppedMeansStopped, "%s is no lease", key)
		case t == nil || t.env == nil || t.env.epoch != lease.Epoch || t.env.node != lease.Node:
			doubt(stoppedMeansStopped, "%s is a lease of node %q for environment %d, which is released or never was", key, lease.Node, lease.Epoch)
		}
	}
}

func (f *family) doubtMarkers(s sight, doubt doubter) {
	for _, child := range slices.Sorted(maps.Keys(s.markers)) {
		var marker contracts.StopMarker
		switch key := f.keyIn(contracts.BucketStops, child); {
		case contracts.Unmarshal(s.markers[child], &marker) != nil:
			doubt(stoppedMeansStopped, "%s is no Stop marker", key)
		case f.stops[marker.Stop] == nil || f.stops[marker.Stop].settled:
			doubt(stoppedMeansStopped, "%s marks Stop %q, which is settled or never was", key, marker.Stop)
		}
	}
}

// receiptKey ends the key of a command's receipt in the index.
func receiptKey(id string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(id))) }

func (f *family) doubtReceipts(s sight, doubt doubter) {
	for _, rest := range slices.Sorted(maps.Keys(s.receipts)) {
		var indexed struct {
			Receipt contracts.Receipt `json:"receipt"`
		}
		err := contracts.Unmarshal(s.receipts[rest], &indexed)
		given, ok := f.receipts[indexed.Receipt.ID]
		given.Detail, indexed.Receipt.Detail = "", "" // Only the journal need have it.
		if err != nil || !ok || given != indexed.Receipt || receiptKey(given.ID) != rest {
			doubt(sameReceipt, "%s is not the receipt that the journal has", f.keyIn(bus.BucketReceipts, rest))
		}
	}
	for _, rest := range slices.Sorted(maps.Keys(f.committed)) {
		if f.committed[rest] <= s.snapshot && s.receipts[rest] == nil {
			doubt(sameReceipt, "%s is missing, so a retry would be decided anew: delete %s",
				f.keyIn(bus.BucketReceipts, rest), f.keyIn(bus.BucketSnapshots, ""))
		}
	}
}

func (f *family) doubtItems(s sight, doubt doubter) {
	for _, t := range f.threads {
		// An environment that is warm hears of its next run from its orders, and needs no item.
		if t.run != nil && t.env == nil && !s.items[t.run.id] {
			doubt(deliveredOnce, "run %s waits for a node, and %s has no work item for it", t.run.id, contracts.StreamRuns)
		}
		if id := f.chore(t); id > 0 && !s.items[fmt.Sprint("chore", id)] {
			doubt(workNeverLost, "the save or rewind of event %d waits for node %s, and %s has no work item for it", id, t.files.node(), contracts.StreamRuns)
		}
		for _, q := range t.open {
			if q.deadline.IsZero() && !s.items[q.id] {
				doubt(noRequestStranded, "request %s is unscreened, and %s has no screening for it", q.id, contracts.StreamRequests)
			}
		}
	}
}
