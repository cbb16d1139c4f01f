// Package story renders a conversation, and the parts of a thread's state, for a terminal.
package story

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

var styles = map[conversation.Tone]screen.Style{
	conversation.Quiet: screen.Dim, conversation.Strong: screen.Bold,
	conversation.Good: screen.Green, conversation.Warn: screen.Yellow, conversation.Bad: screen.Red,
}

var headings = map[conversation.Stream]string{
	conversation.Reply: "agent", conversation.Thought: "agent thinks", conversation.Setup: "setup",
}

// Teller writes events as they come. It joins the pieces of each agent's text.
type Teller struct {
	out *screen.Writer
	// reply takes the lead's text as it is. Without it, the text is quoted in out.
	reply *screen.Writer
	// lead is the child that the story is about, or empty for the root.
	lead   string
	fold   conversation.Fold
	voices map[string]*voice
	// buffer is nil if text is told as it comes.
	buffer *buffer

	// speaker is whose text is being joined, and speaking is its kind.
	speaker  string
	speaking conversation.Stream
	// unfinished are the writers whose last line has not ended.
	unfinished map[*screen.Writer]bool
}

// voice is the text of one thread since its last other line.
type voice struct {
	// said is the end of it.
	said string
	// held is the part that waits for its line to end, and last the item that brought it.
	held string
	last conversation.Item
	// writing is set while a message has been told in part, and not ended.
	writing bool
}

// Timeline tells everything in one place, with times.
func Timeline(out *screen.Writer, lead string) *Teller { return Conversation(nil, out, lead) }

// History is a Timeline of the past. It leaves out the messages that were taken back.
func History(out *screen.Writer, lead string) *Teller {
	t := Timeline(out, lead)
	t.buffer = &buffer{since: map[string]int{}}
	return t
}

// Conversation tells the lead's text to reply, and what else matters to aside. Unless
// reply is a terminal, it gets each message when that can no longer be taken back.
func Conversation(reply, aside *screen.Writer, lead string) *Teller {
	t := &Teller{out: aside, reply: reply, lead: lead}
	t.voices, t.unfinished = map[string]*voice{}, map[*screen.Writer]bool{}
	if reply != nil && !reply.Terminal {
		t.buffer = &buffer{pipe: true, lead: lead, since: map[string]int{}}
	}
	return t
}

// Tell writes one event, or nothing if it is only bookkeeping.
func (t *Teller) Tell(e contracts.Event) {
	if t.buffer == nil {
		t.tell(t.fold.Add(e))
	} else {
		t.tell(t.buffer.take(t.fold.Add(e))...)
	}
}

// Pause writes what is held back and ends its line, so that something else can be written.
func (t *Teller) Pause() {
	if t.buffer != nil {
		t.tell(t.buffer.flush()...)
	}
	for _, child := range slices.Sorted(maps.Keys(t.voices)) {
		t.release(t.voices[child])
	}
	t.yield(t.lead)
}

func (t *Teller) tell(items ...conversation.Item) {
	for _, e := range items {
		if t.voices[e.Child] == nil {
			t.voices[e.Child] = new(voice)
		}
		v := t.voices[e.Child]
		t.endMessage(v, e)
		for _, note := range e.Notice().Log {
			t.narrate(v, e, note)
		}
		piece, isText := e.Part.(conversation.Text)
		if !isText {
			continue
		}
		if piece.Command != "" {
			t.release(v)
			t.yield(e.Child)
			t.headline(e, screen.Dim, "setup: "+contracts.Abridge(strings.TrimSpace(piece.Command), 100))
			t.speaker, t.speaking = e.Child, piece.Stream
		}
		v.writing = v.writing || piece.Stream == conversation.Reply && piece.Text != ""
		t.hear(v, e, piece.Text)
	}
}

// textOf is the zero Text for an item that has none.
func textOf(e conversation.Item) conversation.Text {
	piece, _ := e.Part.(conversation.Text)
	return piece
}

// endMessage sets a message apart from the one before, or says that that one is void.
func (t *Teller) endMessage(v *voice, e conversation.Item) {
	if e.Draft == conversation.DraftGoesOn || !v.writing {
		return
	}
	v.writing = false
	adjoins := textOf(v.last).Stream == conversation.Reply && v.said != ""
	switch {
	case e.Draft == conversation.DraftRetracted:
		const head = "the agent takes back its unfinished message above, and starts it again"
		t.narrate(v, e, conversation.Note{Tone: conversation.Warn, Head: head})
	case textOf(e).Stream == conversation.Reply && adjoins:
		breaks := len(v.said) - len(strings.TrimRight(v.said, "\n"))
		t.hear(v, e, "\n\n"[min(breaks, 2):])
	case t.isReply(e): // Another line has ended the message's last.
		t.hear(v, e, "\n")
	}
}

func (t *Teller) narrate(v *voice, e conversation.Item, note conversation.Note) {
	t.release(v)
	if note.Routine && t.reply != nil {
		if _, ok := e.Part.(conversation.RunEnd); ok { // The reply of a later run starts on its own line.
			t.yield(e.Child)
		}
		return
	}
	if _, ok := e.Part.(conversation.Call); ok && strings.HasSuffix(v.said, note.Body) {
		note.Body = "" // The agent streamed the output as its reply.
	}
	v.said = ""
	t.yield(e.Child)
	t.headline(e, styles[note.Tone], note.Head)
	t.out.Quote(screen.Plain, note.Body+lines(note.List))
	if request, ok := e.Part.(conversation.Request); ok && request.Settled == nil {
		Ask(t.out, request.Ask)
	}
}

// hear passes on a piece of text. Where several may speak at once, it passes on
// whole lines, or their words would be shuffled together.
func (t *Teller) hear(v *voice, e conversation.Item, text string) {
	if textOf(v.last).Stream != textOf(e).Stream {
		t.release(v)
		v.said = ""
	}
	v.said = v.said[max(len(v.said)-contracts.MaxInline, 0):] + text
	v.held, v.last = v.held+text, e
	alone := e.Child == t.lead && (t.isReply(e) || !textOf(e).Concurrent)
	if alone || len(v.held) > contracts.MaxInline {
		t.release(v)
		return
	}
	end := strings.LastIndexByte(v.held, '\n') + 1
	t.speak(e, v.held[:end])
	v.held = v.held[end:]
}

func (t *Teller) release(v *voice) {
	t.speak(v.last, v.held)
	v.held = ""
}

func (t *Teller) isReply(e conversation.Item) bool {
	return textOf(e).Stream == conversation.Reply && t.reply != nil && e.Child == t.lead
}

func (t *Teller) speak(e conversation.Item, text string) {
	if text == "" {
		return
	}
	to, stream, gutter := t.out, textOf(e).Stream, screen.Gutter
	switch {
	case t.isReply(e):
		to, gutter = t.reply, ""
		t.endLine(t.out)
	case t.speaker != e.Child || t.speaking != stream:
		t.yield(e.Child)
		t.headline(e, screen.Dim, headings[stream])
	}
	t.speaker, t.speaking = e.Child, stream
	for line := range strings.Lines(text) {
		if !t.unfinished[to] {
			line = gutter + line
		}
		fmt.Fprint(to, line)
		t.unfinished[to] = !strings.HasSuffix(line, "\n")
	}
}

// yield makes way for a line about a thread. Only the lead can break a line of
// its reply, unless that is on the screen too.
func (t *Teller) yield(to string) {
	if t.reply != nil && (to == t.lead || t.reply.Terminal) {
		t.endLine(t.reply)
	}
	t.endLine(t.out)
	t.speaking = ""
}

func (t *Teller) endLine(w *screen.Writer) {
	if t.unfinished[w] {
		fmt.Fprintln(w)
	}
	delete(t.unfinished, w)
}

func (t *Teller) headline(e conversation.Item, style screen.Style, head string) {
	prefix := "· "
	if t.reply == nil {
		prefix = fmt.Sprintf("%s %-3s ", e.Time.Local().Format(time.TimeOnly), e.Run)
	}
	if e.Child != "" {
		prefix += "[" + e.Child + "] "
	}
	t.out.Println(style, screen.Line(prefix+head))
}

// A buffer holds back no more than this. Past it, a retry is marked as on a terminal.
const (
	mostHeldBytes = 1 << 20
	mostHeldItems = 50_000
)

// buffer keeps a message from being printed while its agent can still take it back.
// For a history it holds everything from the start of a message on, so that the order is
// kept. For a pipe it holds the lead's message alone, so that all other news is prompt.
type buffer struct {
	pipe bool
	lead string
	held []conversation.Item
	size int
	// since has, for each thread that is writing a message, where in held that begins.
	since map[string]int
}

// take returns the items that may be told now.
func (b *buffer) take(e conversation.Item) (due []conversation.Item) {
	if start, writing := b.since[e.Child]; writing && e.Draft != conversation.DraftGoesOn {
		if e.Draft == conversation.DraftRetracted {
			e.Draft = b.retract(start)
		}
		delete(b.since, e.Child)
		if len(b.since) == 0 {
			due = b.flush()
		}
	}
	piece := textOf(e)
	if b.pipe && (e.Child != b.lead || piece.Stream != conversation.Reply) {
		return append(due, e)
	}
	if _, writing := b.since[e.Child]; !writing && piece.Stream == conversation.Reply {
		b.since[e.Child] = len(b.held)
	}
	if call, ok := e.Part.(conversation.Call); ok && call.Result != nil {
		b.size += len(call.Result.Output)
	}
	b.held, b.size = append(b.held, e), b.size+len(piece.Text)
	if len(b.since) == 0 || b.pipe && piece.InCall || b.size > mostHeldBytes || len(b.held) > mostHeldItems {
		due = append(due, b.flush()...)
	}
	return due
}

// retract drops the held pieces of a message, and returns what the retry is to be told as.
// If they were all of it, the retry takes its place. If not, what is out has to be marked as void.
func (b *buffer) retract(start int) conversation.Draft {
	first := b.held[start]
	for i := start; i < len(b.held); i++ {
		if b.held[i].Child == first.Child && textOf(b.held[i]).Stream == conversation.Reply {
			b.held[i] = conversation.Item{} // It tells nothing, and keeps the others' places.
		}
	}
	if first.Draft == conversation.DraftEnds {
		return conversation.DraftEnds
	}
	return conversation.DraftRetracted
}

func (b *buffer) flush() []conversation.Item {
	held := b.held
	b.held, b.size = nil, 0
	clear(b.since)
	return held
}
