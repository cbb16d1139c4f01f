package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/internal/wire"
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

	// loaded is set once the page's events have been read, and seq is the last since.
	loaded  bool
	seq     uint64
	fold    conversation.Fold
	entries []*entry
	// cut is set if there is more before the entries, and first is the first event that was read.
	cut   bool
	first uint64
}

// entry is a message, a reply, a thought, a call, a note, a step in the making of
// the workspace, or the end of a run. Kind names its template.
type entry struct {
	Kind  string
	Event contracts.Event
	Ref   contracts.Ref
	// Text of a note is Belay's, and its Detail anyone's.
	Text, Detail, Tone, Who string
	// List is a note's lines of code.
	List    []string
	Message contracts.Message
	Call    contracts.ToolCall
	Result  *contracts.ToolEnded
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
	for _, line := range e.List {
		size += len(line)
	}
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
	if !t.loaded {
		if err := t.makeRoomForHit(ctx, models); err != nil {
			return err
		}
		events, full, err := models.Before(ctx, t.ref, t.child, cmp.Or(t.before, seq+1), mostEvents)
		t.loaded, t.seq, t.cut = true, seq, full
		t.take(events)
		if err != nil || len(events) == 0 {
			return err
		}
		t.first = events[0].Seq
		if t.before != 0 {
			t.seq = events[len(events)-1].Seq
		}
	}
	// A page of the past reads on only to learn whether its last message stands.
	for t.seq < seq && (t.before == 0 || slices.ContainsFunc(t.entries, isDraft)) {
		page, err := models.Events(ctx, t.ref, contracts.EventsQuery{After: t.seq})
		if err != nil || len(page.Events) == 0 {
			return err
		}
		if t.before == 0 && slices.ContainsFunc(page.Events, conversation.Redacts) {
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

func (t *transcript) take(events []contracts.Event) {
	for _, e := range events {
		item := t.fold.Add(e)
		if e.Child != t.child {
			continue
		}
		t.settleDraft(item.Draft)
		if t.before == 0 || e.Seq < t.before {
			t.enter(item)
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

// settleDraft keeps or drops the entries of the agent's message, if that has ended.
func (t *transcript) settleDraft(draft conversation.Draft) {
	switch draft {
	case conversation.DraftGoesOn:
	case conversation.DraftEnds:
		for _, other := range t.entries {
			other.draft = false
		}
	case conversation.DraftRetracted:
		t.entries = slices.DeleteFunc(t.entries, isDraft)
	}
}

func (t *transcript) enter(item conversation.Item) {
	e := item.Event
	if note := item.Notice().Page; note.Head != "" {
		added := t.add("note", e)
		added.Text, added.Detail, added.Tone, added.List = note.Head, note.Body, string(note.Tone), note.List
	}
	switch part := item.Part.(type) {
	case conversation.Title:
		if part.Forked {
			t.add("forked", e)
		}
	case conversation.Message:
		if part.Stage == conversation.Delivered {
			said := t.add("message", e)
			said.Message, said.Queued, said.Who = part.Message, part.QueuedAt, cmp.Or(part.Sender, string(part.Origin))
		}
		if part.Stage == conversation.Returned {
			t.entries = slices.DeleteFunc(t.entries, func(other *entry) bool { return other.Message.ID == part.ID })
		}
	case conversation.Text:
		if part.Command != "" {
			t.add("setup", e).Detail = part.Command
		}
		if isReply := part.Stream == conversation.Reply; !isReply || part.Text != "" {
			text := t.continued(string(part.Stream), e)
			text.Text, text.draft = text.Text+part.Text, isReply
		}
	case conversation.Call:
		switch {
		case part.First:
			t.add("call", e).Call = part.ToolCall
		case part.Result == nil:
			t.call(e, part.Call).Call = part.ToolCall
		default:
			t.call(e, part.Call).Result = part.Result
		}
	case conversation.RunEnd:
		t.add("ended", e).Figures = part.Figures
	case conversation.Files:
		t.add(string(part), e)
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
	added.Call.Call, added.Call.Kind, added.Call.Title = id, "other", "A call from an earlier page"
	return added
}

func (t *transcript) draw(p *page, s threadState, kept []wire.Span) {
	const region = "transcript"
	var parts []part
	for i, size := len(t.entries)-1, 0; i >= 0 && size < mostHTML; i-- {
		parts = append(parts, t.entries[i].draw(p, s, kept))
		size += t.entries[i].drawnSize
	}
	slices.Reverse(parts)
	t.keepLast(len(parts))
	if t.cut {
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

func (e *entry) draw(p *page, s threadState, kept []wire.Span) part {
	inTurn := slices.Contains([]string{"message", "reply", "thought", "call", "ended"}, e.Kind)
	away := inTurn && rewoundAway(kept, e.Event.Seq)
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

// rewoundAway reports whether an event is in none of the parts that rewinds have kept.
func rewoundAway(kept []wire.Span, seq uint64) bool {
	return !slices.ContainsFunc(kept, func(s wire.Span) bool { return s.After < seq && seq <= s.Through })
}

// forkName is a suggestion that fits a name's limit.
func forkName(thread, run string) string {
	return thread[:min(len(thread), contracts.MaxName-len(run)-1)] + "-" + run
}
