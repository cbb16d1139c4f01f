package simulation

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/e2e/simulation/repeatable"
	"github.com/belay-run/belay/internal/wire"
)

// witness checks safety at each step. It sees what no service can: every write
// as it is stored, which processes live, and what the agents really read and ran.
type witness struct {
	trace    io.Writer
	began    time.Time
	families map[string]*family
	trees    []*tree
	// saves is by commit.
	saves map[string]save
	// over is set when the world has been judged.
	over       bool
	violations []string
	digest     hash.Hash
	counts     map[string]int
}

func newWitness(trace io.Writer) *witness {
	return &witness{
		trace: trace, began: time.Now(), families: map[string]*family{}, saves: map[string]save{}, digest: sha256.New(), counts: map[string]int{},
	}
}

func (w *witness) note(format string, args ...any) {
	if w.trace != nil && !w.over {
		fmt.Fprintf(w.trace, "%8.3f %s\n", time.Since(w.began).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *witness) violate(format string, args ...any) {
	w.note("VIOLATION: "+format, args...)
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}

func (w *witness) count(what string) {
	if !w.over {
		w.counts[what]++
	}
}

func (w *witness) outcome() repeatable.Outcome {
	histories := 0
	for _, f := range w.families {
		if f.seq > 0 {
			histories++
		}
	}
	return repeatable.Outcome{Histories: histories, Violations: slices.Clone(w.violations), Digest: fmt.Sprintf("%.8x", w.digest.Sum(nil)), Counts: w.counts}
}

func (w *witness) Unsupported(what string) {
	w.violate("the simulated broker lacks %s: add it to package broker", what)
}

func (w *witness) Mishap(kind, subject string) {
	if thread, ok := strings.CutPrefix(subject, "belay.events.default."); ok && kind == "stale" {
		w.family(thread).order.misread = true
	}
	if rest, ok := strings.CutPrefix(subject, "belay.inbox.*.*.default."); ok && kind == "stale" {
		w.family(strings.TrimSuffix(rest, ".*")).order.hidden = time.Now()
	}
	if w.count(kind); subject != "" && !strings.HasPrefix(subject, "_INBOX") {
		w.note("%s: %.70s", kind, subject)
	}
}

func (w *witness) Stored(stream string, m *broker.Message) {
	fmt.Fprint(w.digest, m.Time.UnixNano(), m.Subject)
	tokens := strings.Split(m.Subject, ".")
	if stream == contracts.StreamInbox && tokens[3] == string(wire.FromClient) {
		f := w.family(tokens[5])
		f.order.stored(f, m)
	}
	if stream == contracts.StreamRuns && (tokens[2] == "pool" || tokens[2] == "node") {
		ref, name := wire.ItemOf(m.Subject)
		w.family(ref.Thread).effects.items[name] = true
	}
	switch {
	case len(tokens) < 4 && stream == contracts.StreamDead:
		w.violate("a letter for no thread was dead: %s", m.Header)
	case stream == contracts.StreamEvents:
		var commit contracts.Commit
		if err := contracts.Unmarshal(m.Data, &commit); err != nil {
			w.violate("a commit cannot be read: %v", err)
		}
		f := w.family(tokens[3])
		if !f.deleted { // What follows the tombstone stays with it.
			f.last = m
		}
		w.committed(f, commit)
	case stream == contracts.StreamDead:
		w.note("  %s: %s", m.Subject, m.Header)
		w.family(tokens[3]).order.buried(w, m)
	case m.Damaged:
		w.note("  %s is %.200q", m.Subject, m.Data)
	case w.trace != nil && !strings.HasSuffix(stream, contracts.BucketNodes) && !strings.HasSuffix(stream, contracts.BucketRoster):
		var body contracts.Value
		_ = contracts.Unmarshal(m.Data, &body) // A removal has none.
		w.note("  %s (%d) %.400s", m.Subject, m.Seq, body)
	}
}

// Acked checks that a work item outlasts its work. For a standby item, the pool's does.
func (w *witness) Acked(stream string, m *broker.Message) {
	var work wire.Work
	if stream != contracts.StreamRuns || m.Damaged || contracts.Unmarshal(m.Data, &work) != nil {
		return
	}
	w.note("  acked %s", m.Subject)
	f := w.family(work.Thread)
	if work.Run != "" && !work.Standby && !f.ended[work.Run] || work.Epoch != 0 && f.released[work.Epoch] == "" || f.audit.Awaits(work.Chore) {
		w.violate("%s was acked before it was done", m.Subject)
	}
	// A lost environment has an item of its own.
	if epoch := f.opened[work.Run]; epoch != 0 && !work.Standby && f.released[epoch] == "" && !f.lost[epoch] {
		w.violate("%s was acked before the teardown of environment %d, which it opened", m.Subject, epoch)
	}
}

// living returns the trees of a thread's family that have a process.
func (w *witness) living(thread string) (trees []*tree) {
	for _, t := range w.trees {
		// Whoever says recover has vouched for the processes.
		if t.thread == thread && t.alive.Err() == nil && w.family(thread).released[t.epoch] != contracts.ProofOperator {
			trees = append(trees, t)
		}
	}
	return trees
}

func (w *witness) started(t *tree) {
	w.note("tree %s starts on %s", t.record, t.name)
	if w.family(t.thread).released[t.epoch] == contracts.ProofNamespace {
		w.violate("tree %s started after its release", t.record)
	}
	for _, other := range w.living(t.thread) {
		if other.seat == t.seat && w.family(t.thread).released[t.epoch] == "" {
			w.violate("tree %s started while %s lives", t.record, other.record)
		}
	}
	w.trees = append(w.trees, t)
}

// read is called with what an agent is told. The clients' messages start with #.
func (w *witness) read(t *tree, text string) {
	w.note("the agent of %s reads %.60q", t.record, text)
	f := w.family(t.thread)
	if !strings.HasPrefix(text, "#") {
		return
	}
	f.accounts.read(w, t, text)
	if f.reads[text]++; f.reads[text] > 1 {
		w.violate("%s reached an agent twice", text)
	}
	if !f.delivered[text] && f.released[t.epoch] != contracts.ProofOperator {
		w.violate("%s reached an agent, and the journal has it queued", text)
	}
}

func (w *witness) ran(t *tree, command string) {
	f := w.family(t.thread)
	if f.allowed[command]--; f.allowed[command] < 0 {
		w.violate("the agent of %s ran %q more often than it was allowed", t.record, command)
	}
}

func (w *world) answered(thread string, got contracts.Receipt) {
	w.note("receipt %+v", got)
	f := w.family(thread)
	delete(f.order.behind, got.ID)
	if got.Status == contracts.Accepted {
		w.inPlace(f, got.ID)
	}
	if got.Code == contracts.CodeDeleted && f.deleted {
		return // The receipts go with the thread.
	}
	if got.Detail == contracts.Erased && len(f.erasures.doomed) > 0 {
		got.Detail = f.receipts[got.ID].Detail
	}
	if got.Code == contracts.CodeIDConflict && f.order.garbled[got.ID] {
		return
	}
	// Before a thread exists, there is no journal to keep a refusal.
	if want := f.receipts[got.ID]; got != want && (got.Seq > 0 || got.Status == contracts.Accepted) {
		w.violate("a client was told %+v, and the journal says %+v", got, want)
	}
}
