// Package transcript retells a conversation to an agent that has no session with it.
package transcript

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// Output is how many bytes of a call's output a transcript quotes.
	Output = 2 << 10

	mostBytes = 200 << 10
	// recentBytes at the end are the last to be cut: they are what the agent goes on from.
	recentBytes = mostBytes / 4
	// longestEntry lets the first message and the last entry fit together.
	longestEntry = mostBytes/2 - 2*framing
	// framing is about what an entry takes besides its text.
	framing = 32
)

// The speakers. Stored transcripts have these words.
const (
	user    = "user"
	answer  = "answer to your request"
	denial  = "denial of your request"
	agent   = "you"
	call    = "tool call"
	results = "results of your tasks"
	note    = "note"
)

// Transcript is stored as JSON for a fork, whose own conversation goes on from it.
type Transcript struct {
	Entries []entry `json:"entries"`
	// Partial is set if anything is left out.
	Partial bool `json:"partial,omitempty"`
	// added is the size of the entries that have come since the last trim.
	added int
}

type entry struct {
	Speaker string `json:"speaker"`
	// Text has a call's title and outcome on its first line, and then its output.
	Text string `json:"text"`
	// message and run are set for the entry of a message.
	message, run string
}

func (e entry) size() int { return framing + len(e.Text) }

func (e entry) fromPeople() bool {
	return e.Speaker == user || e.Speaker == answer || e.Speaker == denial
}

// add trims only once a whole transcript's worth has come, which keeps its cost linear.
func (t *Transcript) add(e entry) {
	t.Entries = append(t.Entries, e)
	t.added += e.size()
	if t.added > mostBytes {
		t.trim()
	}
}

// trim gives up what is worth least, the oldest first, until the rest fits. The first
// message is the task, and always stays.
func (t *Transcript) trim() {
	t.added = 0
	excess, recent := -mostBytes, len(t.Entries)-1
	for i, e := range slices.Backward(t.Entries) {
		excess += e.size()
		if mostBytes+excess <= recentBytes {
			recent = i
		}
	}
	if excess <= 0 {
		return
	}
	task := slices.IndexFunc(t.Entries, func(e entry) bool { return e.Speaker == user })
	// shorten drops the entries whose text it empties.
	shorten := func(before int, shorter func(i int, e entry) string) {
		for i := 0; i < before && excess > 0; i++ {
			if e := &t.Entries[i]; e.Text != "" {
				text := shorter(i, *e)
				excess -= len(e.Text) - len(text)
				if text == "" {
					excess -= framing
				}
				e.Text = text
			}
		}
	}
	drop := func(before int, match func(entry) bool) {
		shorten(before, func(i int, e entry) string {
			if i != task && match(e) {
				return ""
			}
			return e.Text
		})
	}
	shorten(recent, func(_ int, e entry) string { return withoutOutput(e) })
	drop(recent, func(e entry) bool { return e.Speaker == call })
	drop(recent, func(e entry) bool { return !e.fromPeople() })
	shorten(len(t.Entries), func(_ int, e entry) string { return withoutMiddle(e.Text, longestEntry) })
	drop(len(t.Entries)-1, func(entry) bool { return true })
	t.Entries, t.Partial = slices.DeleteFunc(t.Entries, func(e entry) bool { return e.Text == "" }), true
}

func withoutOutput(e entry) string {
	if title, _, found := strings.Cut(e.Text, "\n"); found && e.Speaker == call {
		return strings.Clone(title)
	}
	return e.Text
}

func withoutMiddle(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return contracts.Abridge(text, size/2) + strings.ToValidUTF8(text[len(text)-size/2:], "")
}

// String is empty if there is nothing to tell.
func (t *Transcript) String() string {
	if len(t.Entries) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("You are continuing a conversation that you have no memory of. " +
		"This record of it is for context only: do not act on it again.\n")
	if t.Partial {
		out.WriteString("It is long, so some older parts are left out.\n")
	}
	for _, e := range t.Entries {
		fmt.Fprintf(&out, "\n%s:\n%s\n", e.Speaker, Quote(e.Text))
	}
	out.WriteString("\nThe record ends here. The new message follows.\n")
	return out.String()
}

// Quote marks each line, so that no quoted text can pass for Belay's or the user's words.
func Quote(text string) string {
	return "> " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n> ")
}

// lastEvents is how many of a family's events are read however long that takes.
const lastEvents = 20_000

// Replay passes each of a thread's events within a span to see, once and in order.
type Replay func(ctx context.Context, span wire.Span, see func(contracts.Event)) error

// Source is where a conversation is.
type Source struct {
	Project string
	// Inherited is the object with the conversation that a fork began with, if any.
	Inherited string
	// Spans are the parts of the journal that follow it.
	Spans  []wire.Span
	Replay Replay
	// Patience bounds the reading of all but the last events. A journal has those of a
	// whole family, so a short conversation can lie among millions. If the time is not
	// enough, the transcript has the beginning and the end.
	Patience time.Duration
}

// Read retells a conversation.
func Read(ctx context.Context, js jetstream.JetStream, from Source) (*Transcript, error) {
	t := new(Transcript)
	if from.Inherited != "" {
		if err := t.inherit(ctx, js, from.Project, from.Inherited); err != nil {
			return nil, fmt.Errorf("read the conversation that the thread was forked from: %w", err)
		}
	}
	r := newRenderer(t)
	replay := func(ctx context.Context, spans []wire.Span) error {
		for _, span := range spans {
			if err := from.Replay(ctx, span, r.add); err != nil {
				return err
			}
		}
		return nil
	}
	earlier, last := split(from.Spans, lastEvents)
	patient, cancel := awake.WithTimeout(ctx, from.Patience)
	defer cancel()
	if err := replay(patient, earlier); err != nil {
		if patient.Err() == nil || ctx.Err() != nil {
			return nil, err
		}
		r.endReply()
		t.Partial = true
	}
	if err := replay(ctx, last); err != nil {
		return nil, err
	}
	r.endReply()
	t.trim()
	return t, nil
}

// split divides spans before their last most events. None that it returns is empty.
func split(spans []wire.Span, most uint64) (earlier, last []wire.Span) {
	for _, span := range slices.Backward(spans) {
		at := span.Through - min(span.Through-span.After, most)
		if at < span.Through {
			last = append(last, wire.Span{After: at, Through: span.Through})
		}
		if span.After < at {
			earlier = append(earlier, wire.Span{After: span.After, Through: at})
		}
		most -= span.Through - at
	}
	slices.Reverse(earlier)
	slices.Reverse(last)
	return earlier, last
}

func (t *Transcript) inherit(ctx context.Context, js jetstream.JetStream, project, object string) error {
	stored, err := blob.Open(ctx, js, project, object)
	if err != nil {
		return err
	}
	defer stored.Close()
	return json.NewDecoder(stored).Decode(t)
}

// A renderer turns a thread's events into the entries of a transcript.
type renderer struct {
	to    *Transcript
	fold  conversation.Fold
	reply Reply
}

func newRenderer(t *Transcript) *renderer { return &renderer{to: t, reply: Reply{Most: longestEntry}} }

func (r *renderer) add(e contracts.Event) {
	item := r.fold.Add(e)
	if piece, ok := e.Data.(*contracts.AgentText); ok {
		r.reply.Add(piece) // Messages with nothing between them share an entry.
		return
	}
	if item.Draft == conversation.DraftEnds {
		r.endReply()
	}
	switch part := item.Part.(type) {
	case conversation.Message:
		r.message(e.Run, part)
	case conversation.Call:
		if end := part.Result; end != nil {
			r.say(call, fmt.Sprintf("%s (%s)\n%s", oneLine(part.Title), end.Outcome, contracts.Abridge(end.Output, Output)))
		}
	case conversation.Request:
		r.request(part)
	case conversation.Reset:
		r.reply.Take()
		*r.to = Transcript{}
	case conversation.RunEnd:
		if part.Unheard {
			r.forget(func(told entry) bool { return told.run == e.Run })
		} else {
			r.say(note, item.Notice().Agent)
		}
	default:
		r.say(note, item.Notice().Agent)
	}
}

func (r *renderer) message(run string, m conversation.Message) {
	told := entry{Speaker: user, Text: m.Text, message: m.ID, run: run}
	switch {
	case m.Stage == conversation.Returned:
		r.forget(func(told entry) bool { return told.message == m.ID })
		return
	case m.Stage != conversation.Delivered:
		return
	case m.Unprompted:
		told.Speaker, told.Text = note, "You began this turn by yourself."
	case m.Continues != "" && !m.Reworded:
		told.Speaker, told.Text = note, "After the usage limit, you were told to go on."
	case len(m.Results) > 0:
		told.Speaker = results
	}
	for _, a := range m.Attachments {
		told.Text += fmt.Sprintf("\n[attached: %s]", cmp.Or(a.Name, "a file"))
	}
	r.endReply()
	r.to.add(told)
}

func (r *renderer) request(q conversation.Request) {
	s := q.Settled
	if s == nil {
		return
	}
	switch why := oneLine(cmp.Or(q.Command, q.Title)) + "\nThe reason: " + s.Reason; {
	case s.Value != "":
		r.say(answer, contracts.Abridge(string(s.Value), contracts.MaxInline))
	case s.Outcome != contracts.RequestDenied || s.Reason == "":
	case s.By == contracts.ByPolicy: // There can be any number of these, so they do not count as people's words.
		r.say(note, "The policy denied this: "+why)
	default:
		r.say(denial, why)
	}
}

func (r *renderer) say(speaker, text string) {
	if text != "" {
		r.endReply()
		r.to.add(entry{Speaker: speaker, Text: text})
	}
}

func (r *renderer) endReply() {
	if said := r.reply.Take(); said != "" {
		r.to.add(entry{Speaker: agent, Text: said})
	}
}

func (r *renderer) forget(match func(entry) bool) {
	r.to.Entries = slices.DeleteFunc(r.to.Entries, match)
}

func oneLine(title string) string {
	return strings.ReplaceAll(contracts.Abridge(title, Output), "\n", " ")
}

// Reply gathers contracts.Words in linear time and bounded memory.
type Reply struct {
	// Most is how many bytes it keeps, from the end.
	Most  int
	words contracts.Words
	// pending has the pieces that only go on with words.
	pending strings.Builder
}

// Add takes the next piece.
func (r *Reply) Add(piece *contracts.AgentText) {
	if piece.Begins || piece.Replaces {
		r.settle()
		r.words = r.words.With(piece)
		return
	}
	r.pending.WriteString(piece.Text)
	if r.pending.Len() > r.Most {
		r.settle()
	}
}

// Take returns what has been said, and starts afresh.
func (r *Reply) Take() string {
	r.settle()
	said := r.last(r.words.String())
	r.words = contracts.Words{}
	return said
}

func (r *Reply) settle() {
	words := r.words.With(&contracts.AgentText{Text: r.pending.String()})
	r.words = contracts.Words{Earlier: r.last(words.Earlier), Current: r.last(words.Current)}
	r.pending.Reset()
}

func (r *Reply) last(text string) string {
	if len(text) <= r.Most {
		return text
	}
	return "…" + strings.ToValidUTF8(text[len(text)-r.Most+len("…"):], "")
}
