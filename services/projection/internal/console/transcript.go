package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/speech"
	"github.com/belay-run/belay/internal/tally"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// A page starts from the last mostEvents, and keeps the last mostEntries. Either is less
// where it would pass contracts.MaxPageBytes.
const (
	mostEvents  = 4000
	mostEntries = 200
)

// transcript is the conversation of a thread or of one child, as a page shows it.
type transcript struct {
	ref   contracts.Ref
	child string
	// before is set for a page of the past, which does not move on.
	before uint64
	// hit is an event that a search has found, and that the page must reach back to.
	hit uint64

	seq     uint64
	entries []*entry
	// cut is set if there is more before the entries, and first is the first event that was read.
	cut   bool
	first uint64
	// queued has the event that brought each message.
	queued map[string]contracts.Event
	runs   tally.Runs
}

// entry is a message, a reply, a thought, a call, a note, a step in the making of
// the workspace, or the end of a run. Kind names its template.
type entry struct {
	Kind  string
	Event contracts.Event
	Ref   contracts.Ref
	// Text of a note is Belay's, and its Detail anyone's.
	Text, Detail, Tone, Who string
	Message                 contracts.Message
	Call                    contracts.ToolCall
	Result                  *contracts.ToolEnded
	// Queued is the event by which a search knows the message.
	Queued uint64
	// Figures are a run's, if they are known. ForkName is set if the reader may fork there.
	Figures  *contracts.CheckpointTaken
	ForkName string
	// MayRewind is set if the reader may rewind the thread, and InDir if it works in a person's folder.
	MayRewind, InDir bool
	// Away is set if a rewind has taken it out of the conversation.
	Away bool
	// draft is set for a part of the message that the agent can still take back.
	draft bool
	// drawn is what the browser has of it, until the entry changes. It lacks the HTML, which had drawnSize.
	drawn     *part
	drawnSize int
}

// size is about the memory that the entry holds.
func (e *entry) size() int {
	size := len(e.Text) + len(e.Detail) + len(e.Message.Text) + e.Call.Size()
	if e.Result != nil {
		size += len(e.Result.Output)
	}
	return size
}

// id is unique on the page. A checkpoint, and the end of a run or of a child, can have a note too.
func (e *entry) id() string {
	if e.Kind == "ended" || e.Kind == "patch" || e.Kind == "saved" {
		return fmt.Sprint(e.Kind, e.Event.Seq)
	}
	return fmt.Sprint("e", e.Event.Seq)
}

// advance takes in the events up to seq.
func (t *transcript) advance(ctx context.Context, models model.Reader, seq uint64) error {
	if t.queued == nil {
		if err := t.makeRoomForHit(ctx, models); err != nil {
			return err
		}
		events, full, err := models.Before(ctx, t.ref, t.child, cmp.Or(t.before, seq+1), mostEvents)
		t.queued, t.seq, t.cut = map[string]contracts.Event{}, seq, full
		if t.take(events); err != nil || len(events) == 0 {
			return err
		}
		if t.first = events[0].Seq; t.before != 0 {
			t.seq = events[len(events)-1].Seq
		}
	}
	// A page of the past reads on only to learn whether its last message stands.
	for t.seq < seq && (t.before == 0 || slices.ContainsFunc(t.entries, isDraft)) {
		page, err := models.Events(ctx, t.ref, contracts.EventsQuery{After: t.seq})
		if err != nil || len(page.Events) == 0 {
			return err
		}
		if t.before == 0 && slices.ContainsFunc(page.Events, isRedaction) { // The entries may show what is erased.
			*t = transcript{ref: t.ref, child: t.child, hit: t.hit}
			return t.advance(ctx, models, page.Seq)
		}
		t.seq = page.Events[len(page.Events)-1].Seq
		t.take(page.Events)
	}
	return nil
}

// makeRoomForHit ends the page early if what follows the hit would fill it.
func (t *transcript) makeRoomForHit(ctx context.Context, models model.Reader) error {
	if t.hit == 0 {
		return nil
	}
	page, err := models.Events(ctx, t.ref, contracts.EventsQuery{After: t.hit - 1, Limit: mostEntries})
	if n := len(page.Events); n > 0 && n < mostEntries && page.Events[n-1].Seq < page.Seq {
		t.before = max(page.Events[n-1].Seq, t.hit+1)
	}
	return err
}

func isRedaction(e contracts.Event) bool {
	_, is := e.Data.(*contracts.ThreadRedacted)
	return is
}

func (t *transcript) take(events []contracts.Event) {
	for _, e := range events {
		if e.Child == t.child {
			t.settleDraft(e)
		}
		if t.before != 0 && e.Seq >= t.before {
			continue
		}
		if figures := t.runs.See(e); e.Child == t.child {
			t.enter(e, figures)
		}
	}
	kept := 0
	for size := 0; kept < min(len(t.entries), mostEntries) && size < contracts.MaxPageBytes; kept++ {
		size += t.entries[len(t.entries)-1-kept].size()
	}
	t.keepLast(kept)
}

func (t *transcript) keepLast(n int) {
	if excess := len(t.entries) - n; excess > 0 {
		t.entries, t.cut = slices.Delete(t.entries, 0, excess), true
	}
}

func isDraft(e *entry) bool { return e.draft }

// settleDraft keeps or drops the entries of the agent's message, if the event ends that.
func (t *transcript) settleDraft(e contracts.Event) {
	switch speech.EffectOf(e) {
	case speech.GoesOn:
	case speech.Ends:
		for _, other := range t.entries {
			other.draft = false
		}
	case speech.TakesBack:
		t.entries = slices.DeleteFunc(t.entries, isDraft)
	}
}

func (t *transcript) enter(e contracts.Event, figures *contracts.CheckpointTaken) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		t.queued[data.ID] = contracts.Event{Seq: e.Seq, Actor: e.Actor}
	case *contracts.MessageDelivered:
		said := t.add("message", e)
		said.Message, said.Queued, said.Who = data.Message, t.queued[data.ID].Seq, cmp.Or(t.queued[data.ID].Actor, string(data.Origin))
	case *contracts.MessageReturned:
		t.entries = slices.DeleteFunc(t.entries, func(other *entry) bool { return other.Message.ID == data.ID })
	case *contracts.AgentText:
		if data.Text != "" {
			reply := t.continued("reply", e)
			reply.Text, reply.draft = reply.Text+data.Text, true
		}
	case *contracts.AgentThought:
		t.continued("thought", e).Text += data.Text
	case *contracts.ToolStarted:
		t.add("call", e).Call = data.ToolCall
	case *contracts.ToolUpdated:
		t.call(e, data.Call).Call = data.ToolCall
	case *contracts.ToolEnded:
		t.call(e, data.Call).Result = data
	default:
		if n := noteOn(e); n.text != "" {
			added := t.add("note", e)
			added.Text, added.Detail, added.Tone = n.text, n.detail, n.tone
		}
		t.enterFiles(e, figures)
	}
}

func (t *transcript) add(kind string, e contracts.Event) *entry {
	t.entries = append(t.entries, &entry{Kind: kind, Event: e, Ref: t.ref})
	return t.entries[len(t.entries)-1]
}

// continued returns the last entry if the event goes on with it, or else a new one.
func (t *transcript) continued(kind string, e contracts.Event) *entry {
	const longest = 256 << 10 // Each change sends a whole entry again.
	if len(t.entries) == 0 {
		return t.add(kind, e)
	}
	last := t.entries[len(t.entries)-1]
	if last.Kind != kind || last.Event.Run != e.Run || len(last.Text) >= longest || kind == "reply" && !last.draft {
		return t.add(kind, e)
	}
	last.drawn = nil
	return last
}

func (t *transcript) call(e contracts.Event, id string) *entry {
	for _, other := range slices.Backward(t.entries) {
		if other.Kind == "call" && other.Call.Call == id && other.Event.Run == e.Run {
			other.drawn = nil
			return other
		}
	}
	added := t.add("call", e)
	added.Call = contracts.ToolCall{Call: id, Kind: "other", Action: contracts.Action{Title: "A call from an earlier page"}}
	return added
}

func (t *transcript) draw(p *page, s standing, rewinds []model.Rewind) {
	const region = "transcript"
	var parts []part
	for i, size := len(t.entries)-1, 0; i >= 0 && size < mostHTML; i-- {
		parts = append(parts, t.entries[i].draw(p, s, rewinds))
		size += t.entries[i].drawnSize
	}
	slices.Reverse(parts)
	if t.keepLast(len(parts)); t.cut {
		from := t.first
		if len(t.entries) > 0 {
			from = t.entries[0].Event.Seq
		}
		p.add(region, "earlier", "earlier", map[string]any{"Child": t.child, "Seq": from})
	}
	p.Regions[region] = append(p.Regions[region], parts...)
	if t.before != 0 {
		p.add(region, "latest", "latest", address(t.ref, t.child))
	}
}

func (e *entry) draw(p *page, s standing, rewinds []model.Rewind) part {
	away := e.spoken() && rewoundAway(rewinds, e.Event.Seq)
	mayRewind := s.Steerable() && s.Child == ""
	if e.drawn != nil && e.Away == away && e.MayRewind == mayRewind {
		return *e.drawn
	}
	e.Away, e.MayRewind, e.InDir = away, mayRewind, s.Workspace.Dir != ""
	if e.Kind == "ended" && s.May.Send && s.Child == "" && !e.InDir {
		e.ForkName = forkName(e.Ref.Thread, e.Event.Run)
	}
	name := e.Kind
	if away {
		name = "away"
	}
	drawn := p.render(e.id(), name, e)
	e.drawn, e.drawnSize = &part{ID: drawn.ID, Version: drawn.Version}, len(drawn.HTML)
	return drawn
}
