package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
)

// order follows a family's stored commands, which must first be decided in the order of the
// inbox. That is each publisher's order too, as a connection keeps its own. A command on
// belay.api comes after those that were stored when it was sent.
type order struct {
	// undecided has the ids of those that have neither a commit nor a dead letter.
	undecided []string
	// last is the one before those.
	last string
	// asked has when each command was sent to dispatch, for the first time.
	asked map[string]time.Time
	// copies counts how often each was stored.
	copies map[string]int
	// early are the commands that were stored before their thread existed.
	early map[string]bool
	// garbled are the ids that a damaged command has had too.
	garbled map[string]bool
	// misread is set once a read of the journal has been stale.
	misread bool

	// behind has the commands on belay.api that have neither a commit nor a receipt, each
	// with the stored ones that it must not overtake.
	behind map[string][]string
	// deferred are those of them that were told to come back, as a fork is while its source runs.
	deferred map[string]bool
	// hidden is when a read of the family's inbox was last stale.
	hidden time.Time
	// nameless counts the requests without an id, less the commits that they have made.
	nameless int
}

func newOrder() *order {
	return &order{
		asked: map[string]time.Time{}, copies: map[string]int{}, early: map[string]bool{}, garbled: map[string]bool{},
		behind: map[string][]string{}, deferred: map[string]bool{},
	}
}

// stored notes a command in the inbox. One that finds a tombstone leaves no trace.
func (o *order) stored(f *family, m *broker.Message) {
	// Dispatch names a command that has no id after its place in the inbox.
	id := cmp.Or(contracts.PeekID(m.Data), fmt.Sprintf("in%d-%s", m.Seq, strconv.FormatInt(m.Time.UnixMilli(), 36)))
	o.copies[id]++
	switch {
	case m.Damaged:
		o.garbled[id] = true
	case o.asked[id].IsZero():
		o.asked[id], o.early[id] = time.Now(), f.seq == 0
		if !o.garbled[id] && !f.deleted {
			o.undecided = append(o.undecided, id)
		}
	}
}

// requested notes a command on belay.api.
func (o *order) requested(id string) {
	if o.asked[id].IsZero() {
		o.asked[id], o.behind[id] = time.Now(), slices.Clone(o.undecided)
	}
}

// committed takes the commit of a command.
func (o *order) committed(w *witness, f *family, id string) {
	if o.asked[id].IsZero() && !o.garbled[id] {
		w.count("commands asked once")
		if o.nameless--; o.nameless < 0 {
			w.violate("command %s is one more than was sent: a request without an id has counted twice", id)
		}
	}
	// A Stop that found no thread would otherwise hit the run of the send that followed it.
	if o.copies[id] == 1 && !o.garbled[id] && !slices.Contains(o.undecided, id) && f.seq > 0 && o.last != id {
		if !o.misread && o.hidden.Before(o.asked[id]) {
			w.violate("command %s was refused for want of a thread, and decided again after later ones", id)
		}
		w.count("refused commands that a stale read had decided again")
	}
	for _, earlier := range o.behind[id] {
		w.count("requests behind a stored command")
		switch {
		case !slices.Contains(o.undecided, earlier):
		case o.hidden.Before(o.asked[id]):
			w.violate("request %s overtook %s, which was stored before it was sent", id, earlier)
		default:
			w.count("requests that passed a command which a stale read hid")
		}
	}
	delete(o.behind, id)
	o.decided(w, id)
}

// longestWait returns the command that has been undecided for longest, if there is one.
func (o *order) longestWait() (id string, since time.Time) {
	for _, other := range slices.AppendSeq(slices.Clone(o.undecided), maps.Keys(o.behind)) {
		if !o.deferred[other] && (id == "" || o.asked[other].Before(since)) {
			id, since = other, o.asked[other]
		}
	}
	return id, since
}

func (o *order) decided(w *witness, id string) {
	switch i := slices.Index(o.undecided, id); {
	case i < 0:
		return
	case i > 0:
		w.violate("command %s was decided before %s, which was stored first", id, o.undecided[0])
	case len(o.undecided) > 1:
		w.count("commands decided with others in line")
	}
	o.last = id
	o.undecided = without(o.undecided, id)
}

// buried takes a dead letter, which is the only record of a refusal where there is no journal.
// A stale read can hide one that is seconds old.
func (o *order) buried(w *witness, m *broker.Message) {
	id := cmp.Or(contracts.PeekID(m.Data), m.Header.Get(jetstream.MsgIDHeader))
	if o.early[id] || o.misread {
		o.decided(w, id)
	}
}
