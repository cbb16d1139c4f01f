package redact

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// mostParts bounds the ranges, objects and grants of a redaction, so that it fits in a commit.
const mostParts = 2000

// item is what a person would call one thing: a message with the title that was made of
// it, a reply, a call with its requests, or else the texts of a single event.
type item struct {
	ranges            []contracts.EventRange
	objects, grants   []string
	message, schedule string
	named             bool
}

// key finds an item among those of one kind.
type key struct{ kind, child, run, id string }

// grouping sorts a family's events into items, in one pass that keeps no texts.
type grouping struct {
	items map[key]*item
	// streams are the items that a further piece would join, by child and type.
	streams map[string]map[contracts.EventType]*item
	// titles wait for their threads' first messages.
	titles map[string]contracts.Event
	// holders are the items that refer to each object.
	holders map[string][]*item
	// latest has the last event with a text.
	latest *item
}

func newGrouping() *grouping {
	return &grouping{
		items: map[key]*item{}, streams: map[string]map[contracts.EventType]*item{},
		titles: map[string]contracts.Event{}, holders: map[string][]*item{},
	}
}

func (g *grouping) item(k key) *item {
	if g.items[k] == nil {
		g.items[k] = new(item)
	}
	return g.items[k]
}

// add returns the item that the next event is a part of, or nil if that has no text.
func (g *grouping) add(e contracts.Event) *item {
	it, t := g.place(e), textsOf(e.Data)
	if t.none() {
		return nil
	}
	if g.latest == it {
		it.ranges[len(it.ranges)-1].Last = e.Seq
	} else {
		it.ranges = append(it.ranges, contracts.EventRange{First: e.Seq, Last: e.Seq})
	}
	for _, object := range t.objects() {
		it.objects, g.holders[object] = append(it.objects, object), append(g.holders[object], it)
	}
	g.latest = it
	return it
}

func (g *grouping) place(e contracts.Event) *item {
	if m := messageOf(e.Data); m != nil {
		return g.placeMessage(e, m)
	}
	if pieceOf(e.Data) != nil {
		if g.streams[e.Child] == nil {
			g.streams[e.Child] = map[contracts.EventType]*item{}
		}
		streams := g.streams[e.Child]
		streams[e.Type] = cmp.Or(streams[e.Type], new(item))
		return streams[e.Type]
	}
	call := func(id string) *item { return g.item(key{"call", e.Child, e.Run, id}) }
	request := func(id string) key { return key{kind: "request", id: id} }
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated, *contracts.ChildCreated:
		g.titles[e.Child] = e
	case *contracts.ThreadTitled:
		return g.item(key{kind: "first", child: e.Child})
	case *contracts.RunEnded:
		delete(g.streams, e.Child)
	case *contracts.ToolStarted:
		delete(g.streams, e.Child)
		return call(data.Call)
	case *contracts.ToolUpdated:
		return call(data.Call)
	case *contracts.RequestRaised:
		if data.Call != "" {
			g.items[request(data.ID)] = call(data.Call)
		}
		return g.item(request(data.ID))
	case *contracts.RequestPending:
		return g.item(request(data.ID))
	case *contracts.RequestRepeated:
		// After a pause the same call is made again, under another id.
		g.merge(g.item(request(data.Request)), key{"call", e.Child, e.Run, data.Call})
	case *contracts.RequestSettled:
		if data.Grant != nil { // It has the call's command as its title.
			it := g.item(request(data.Request))
			it.grants = append(it.grants, data.Grant.ID)
			return it
		}
	case *contracts.ScheduleAdded:
		it := &item{schedule: data.ID}
		g.items[key{kind: "schedule", id: data.ID}] = it
		return it
	case *contracts.ScheduleFired:
		// The message has the schedule's text, so that goes with it.
		if from := g.items[key{kind: "schedule", id: data.Schedule}]; from != nil && data.Message != "" {
			it := g.item(key{kind: "message", id: data.Message})
			it.ranges, it.schedule = slices.Concat(from.ranges, it.ranges), from.schedule
		}
	}
	return new(item)
}

func (g *grouping) merge(into *item, k key) {
	if from := g.items[k]; from != nil && from != into && k.id != "" {
		into.ranges, into.objects = append(into.ranges, from.ranges...), append(into.objects, from.objects...)
		into.named, *from = into.named || from.named, item{}
		g.items[k], g.latest = into, nil
	}
}

// placeMessage joins a thread's first message with the titles that come of it.
func (g *grouping) placeMessage(e contracts.Event, m *contracts.Message) *item {
	it := g.item(key{kind: "message", id: m.ID})
	it.message = m.ID
	if created, first := g.titles[e.Child]; first {
		delete(g.titles, e.Child)
		g.items[key{kind: "first", child: e.Child}] = it
		plain := func(text string) string { return strings.Join(strings.Fields(strings.TrimSuffix(text, "…")), " ") }
		if title := textsOf(created.Data).all(); len(title) > 0 && strings.Contains(plain(m.Text), plain(title[0])) {
			it.ranges = append(it.ranges, contracts.EventRange{First: created.Seq, Last: created.Seq})
		}
	}
	return it
}

// Select reads all of a family's events, and returns what a Redact covers. Its error is
// a refusal if the command names something that is not there.
func Select(events iter.Seq2[contracts.Event, error], c *contracts.Redact) (s thread.Selection, err error) {
	var (
		g     = newGrouping()
		named []*item
		last  uint64
	)
	name := func(it *item) { it.named, named = true, append(named, it) }
	for e, err := range events {
		if err != nil {
			return s, err
		}
		switch it := g.add(e); {
		case !slices.Contains(c.Events, e.Seq):
		case it == nil:
			return s, contracts.Refuse(contracts.CodeInvalid,
				"event %d, %s, has no text, or none any more: name an event of a message, a reply or a call", e.Seq, e.Type)
		default:
			name(it)
		}
		last = e.Seq
	}
	if highest := slices.Max(append([]uint64{0}, c.Events...)); highest > last {
		return s, contracts.Refuse(contracts.CodeNotFound, "there is no event %d: the thread's last is %d", highest, last)
	}
	if c.Message != "" {
		it := g.items[key{kind: "message", id: c.Message}]
		if it == nil || len(it.ranges) == 0 { // The id is not quoted, as it may be the secret itself.
			return s, contracts.Refuse(contracts.CodeNotFound,
				"the thread has no message with that id, or it is erased already: its events have the ids")
		}
		name(it)
	}
	for _, it := range g.items { // A name may have passed to another item.
		if it.named {
			named = append(named, it)
		}
	}
	s, err = gather(named)
	// An object is named by its content, so a message that stays can have the same one.
	s.Objects = slices.DeleteFunc(s.Objects, func(object string) bool {
		return slices.ContainsFunc(g.holders[object], func(it *item) bool { return len(it.objects) > 0 })
	})
	s.Through = last
	return s, err
}

// gather empties the items.
func gather(items []*item) (s thread.Selection, err error) {
	for _, it := range items {
		s.Events = append(s.Events, it.ranges...)
		s.Objects, s.Grants = append(s.Objects, it.objects...), append(s.Grants, it.grants...)
		s.Messages, s.Schedules = append(s.Messages, it.message), append(s.Schedules, it.schedule)
		*it = item{}
	}
	slices.SortFunc(s.Events, func(a, b contracts.EventRange) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Last, b.Last))
	})
	s.Events = slices.Compact(s.Events)
	for _, list := range []*[]string{&s.Objects, &s.Grants, &s.Messages, &s.Schedules} {
		slices.Sort(*list)
		*list = slices.DeleteFunc(slices.Compact(*list), func(id string) bool { return id == "" })
	}
	if parts := len(s.Events) + len(s.Objects) + len(s.Grants); parts > mostParts {
		return s, contracts.Refuse(contracts.CodeTooLarge, "that is %d separate parts of the journal, and the most is %d: "+
			"name fewer events at a time, or delete the thread", parts, mostParts)
	}
	return s, nil
}

// Find returns one event of each message, reply, call or output that has a text, also
// across the pieces of a reply, or in an object, which read returns.
func Find(
	events iter.Seq2[contracts.Event, error], text string, read func(object string) ([]byte, error),
) (found []contracts.Event, err error) {
	// A call's input is JSON, in which some characters are spelled otherwise.
	quoted, err := contracts.ValueOf(text)
	if err != nil {
		return nil, err
	}
	escaped, _ := json.Marshal(text) // A string always can be.
	spellings := []string{text, string(quoted[1 : len(quoted)-1]), string(escaped[1 : len(escaped)-1])}
	has := func(in string) bool {
		return slices.ContainsFunc(spellings, func(spelled string) bool { return strings.Contains(in, spelled) })
	}

	g, tails := newGrouping(), map[*item]string{}
	for e, err := range events {
		if err != nil {
			return nil, err
		}
		it := g.add(e)
		if it == nil || it.named {
			continue
		}
		t := textsOf(e.Data)
		texts := t.all()
		if piece := pieceOf(e.Data); piece != nil {
			joined := tails[it] + *piece
			texts, tails[it] = append(texts, joined), strings.Clone(joined[max(0, len(joined)-len(text)):])
		}
		for _, object := range t.objects() {
			content, err := read(object)
			if err != nil {
				return nil, err
			}
			it.named = it.named || has(string(content))
		}
		it.named = it.named || slices.ContainsFunc(texts, has)
		if it.named {
			found = append(found, e)
		}
	}
	return found, nil
}
