package uplink

import (
	"reflect"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/mask"
)

const (
	// outboxBytes is how much output may wait. Past it the agent is not read, and
	// so has to wait too. It is also what a Stop may find ahead of its release.
	outboxBytes = 1 << 20
	reportBytes = 128 << 10
	reportItems = 512
	// itemBytes is about what an item takes besides its text.
	itemBytes = 256
)

// Outbox holds an environment's items while the report before them is in flight.
type Outbox struct {
	// due is signalled when a report should be sent, even an empty one.
	due chan struct{}
	// pressing is signalled when there is more than words.
	pressing chan struct{}

	mu   sync.Mutex
	room sync.Cond
	// filter is the only way to items.
	filter mask.Filter
	items  []wire.Item
	bytes  int
	// unbounded is set once the tree is dead, when the rest of the pipe must be read.
	unbounded bool
	done      uint64
	flushes   []chan struct{}
}

// NewOutbox returns an empty one.
func NewOutbox() *Outbox {
	o := &Outbox{due: make(chan struct{}, 1), pressing: make(chan struct{}, 1)}
	o.room.L = &o.mu
	return o
}

// Hide masks further secrets, each as NAME=value, in all later items.
func (o *Outbox) Hide(secrets []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.filter.Secrets = o.filter.Secrets.With(secrets...)
}

// Hidden returns those secrets, for what leaves the environment in another way than as an item.
func (o *Outbox) Hidden() *mask.Set {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.filter.Secrets
}

// Put adds an item, and never blocks.
func (o *Outbox) Put(item wire.Item) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.filter.Pass(item, o.put)
}

// Ask has a report sent, even an empty one, which dispatch answers with orders.
func (o *Outbox) Ask() { signal(o.due) }

// Flush adds items. The channel is closed when dispatch has taken them.
func (o *Outbox) Flush(items ...wire.Item) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, item := range items {
		o.filter.Pass(item, o.put)
	}
	flushed := make(chan struct{})
	o.flushes = append(o.flushes, flushed)
	return flushed
}

// put joins small pieces of text and splits large ones.
func (o *Outbox) put(item wire.Item) {
	defer signal(o.due)
	text := textIn(item)
	if text == nil {
		o.items, o.bytes = append(o.items, item), o.bytes+sizeOf(item)
		signal(o.pressing)
		return
	}
	for rest, opens := *text, opensMessage(item); rest != "" || opens; opens = false {
		end := min(len(rest), contracts.MaxInline)
		for end < len(rest) && !utf8.RuneStart(rest[end]) {
			end--
		}
		if opens {
			first := *item.Text
			first.Text = ""
			o.items, o.bytes = append(o.items, wire.Item{Sub: item.Sub, Text: &first}), o.bytes+itemBytes
		}
		*o.textTail(item.Sub, item.Thought != nil, end) += rest[:end]
		rest, o.bytes = rest[end:], o.bytes+end
	}
}

// opensMessage reports whether a piece may not be joined to the one before it. Such a
// piece counts even if it is empty.
func opensMessage(item wire.Item) bool {
	return item.Text != nil && (item.Text.Begins || item.Text.Replaces)
}

// textTail returns the text of the last item, after adding one if that is of
// another kind or speaker, or has no room.
func (o *Outbox) textTail(sub string, thought bool, room int) *string {
	if n := len(o.items); n > 0 && o.items[n-1].Sub == sub && (o.items[n-1].Thought != nil) == thought {
		if text := textIn(o.items[n-1]); text != nil && (*text == "" || len(*text)+room <= contracts.MaxInline/8) {
			return text
		}
	}
	item := wire.Item{Sub: sub, Text: new(contracts.AgentText)}
	if thought {
		item = wire.Item{Sub: sub, Thought: new(contracts.AgentThought)}
	}
	o.items, o.bytes = append(o.items, item), o.bytes+itemBytes
	return textIn(item)
}

// Ready blocks while the outbox is full.
func (o *Outbox) Ready() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.bytes > outboxBytes && !o.unbounded {
		o.room.Wait()
	}
}

// SetBounded says whether Ready blocks at all.
func (o *Outbox) SetBounded(bounded bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unbounded = !bounded
	o.room.Broadcast()
}

// Passed notes that an order has been given to the agent.
func (o *Outbox) Passed(seq uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done = seq
}

// linger gives words a moment to be joined by what follows them, which is often the
// end of the turn or a call. Without it, a short reply would cost a commit of its own.
func (o *Outbox) linger() {
	const moment = 2 * time.Millisecond
	o.mu.Lock()
	isNoText := func(item wire.Item) bool { return textIn(item) == nil }
	onlyWords := len(o.items) > 0 && !slices.ContainsFunc(o.items, isNoText)
	full := o.bytes >= reportBytes
	o.mu.Unlock()
	if !onlyWords || full {
		return
	}
	select {
	case <-o.pressing:
	case <-time.After(moment):
	}
}

// take removes the next report's content. The flushes are complete once dispatch has it.
func (o *Outbox) take() (items []wire.Item, done uint64, flushes []chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, size := 0, 0
	for ; n < min(len(o.items), reportItems) && size < reportBytes; n++ {
		size += sizeOf(o.items[n])
	}
	// This report answers every signal so far. For what is left, linger looks at the items.
	unsignal(o.due)
	unsignal(o.pressing)
	items, o.items, o.bytes = o.items[:n:n], append([]wire.Item(nil), o.items[n:]...), o.bytes-size
	if len(o.items) > 0 {
		signal(o.due)
	} else {
		flushes, o.flushes = o.flushes, nil
	}
	o.room.Broadcast()
	return items, o.done, flushes
}

func textIn(item wire.Item) *string {
	switch {
	case item.Text != nil:
		return &item.Text.Text
	case item.Thought != nil:
		return &item.Thought.Text
	}
	return nil
}

// sizeOf is about what an item adds to a commit.
func sizeOf(item wire.Item) int {
	switch text := textIn(item); {
	case text != nil:
		return itemBytes + len(*text)
	case item.Declined != nil:
		return itemBytes + reportBytes // It may be as large as a command, so it ends its report.
	case item.Task != nil:
		return itemBytes + reportBytes // Its answer may be large, and is part of the same commit.
	}
	return itemBytes + contentOf(reflect.ValueOf(item))
}

// contentOf adds up the strings and lists in v, so that no new field goes uncounted.
func contentOf(v reflect.Value) (size int) {
	const framing = 24
	switch kind := v.Kind(); {
	case kind == reflect.String, kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return v.Len()
	case kind == reflect.Pointer:
		return contentOf(v.Elem())
	case kind == reflect.Slice:
		for i := range v.Len() {
			size += framing + contentOf(v.Index(i))
		}
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			size += contentOf(v.Field(i))
		}
	}
	return size
}
