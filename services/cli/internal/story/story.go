// Package story tells a family's events to people.
package story

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/tally"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// Teller writes events as they come. It joins the pieces of each agent's text.
type Teller struct {
	out *screen.Writer
	// reply takes the lead's text as it is. Without it, the text is quoted in out.
	reply *screen.Writer
	// lead is the child that the story is about, or empty for the root.
	lead   string
	cast   Cast
	voices map[string]*voice
	runs   tally.Runs

	// speaker is whose text is being joined, and speaking is its type.
	speaker  string
	speaking contracts.EventType
	// unfinished are the writers whose last line has not ended.
	unfinished map[*screen.Writer]bool
}

// voice is the text of one thread since its last other event.
type voice struct {
	// said is the end of it.
	said string
	// held is the part that waits for its line to end, and last the event that brought it.
	held string
	last contracts.Event
}

// Timeline tells everything in one place, with times.
func Timeline(out *screen.Writer, lead string) *Teller { return Conversation(nil, out, lead) }

// Conversation tells the lead's text to reply, and what else matters to aside.
func Conversation(reply, aside *screen.Writer, lead string) *Teller {
	return &Teller{out: aside, reply: reply, lead: lead, cast: Cast{}, voices: map[string]*voice{}, unfinished: map[*screen.Writer]bool{}}
}

// Tell writes one event, or nothing if it is only bookkeeping.
func (t *Teller) Tell(e contracts.Event) {
	if e.Child != t.lead {
		t.cast.See(e)
	}
	if t.voices[e.Child] == nil {
		t.voices[e.Child] = new(voice)
	}
	figures := t.runs.See(e)
	switch v := t.voices[e.Child]; data := e.Data.(type) {
	case *contracts.AgentText:
		t.hear(v, e, data.Text)
	case *contracts.AgentThought:
		t.hear(v, e, data.Text)
	case *contracts.SetupOutput:
		if data.Command != "" {
			t.release(v)
			t.yield(e.Child)
			t.headline(e, screen.Dim, "setup: "+contracts.Abridge(strings.TrimSpace(data.Command), 100))
			t.speaker, t.speaking = e.Child, e.Type
		}
		t.hear(v, e, data.Text)
	case *contracts.RunEnded:
		t.narrate(v, e, runChanges(e, data.Changes, figures))
		t.narrate(v, e, describe(e))
	default:
		t.narrate(v, e, describe(e))
	}
}

// Pause writes what is held back and ends its line, so that something else can be written.
func (t *Teller) Pause() {
	for _, child := range slices.Sorted(maps.Keys(t.voices)) {
		t.release(t.voices[child])
	}
	t.yield(t.lead)
}

func (t *Teller) narrate(v *voice, e contracts.Event, entry entry) {
	if entry.rank == bookkeeping {
		return
	}
	_, runEnded := e.Data.(*contracts.RunEnded)
	if t.release(v); entry.rank == background && t.reply != nil {
		if runEnded { // The reply of a later run starts on its own line.
			t.yield(e.Child)
		}
		return
	}
	if _, ok := e.Data.(*contracts.ToolEnded); ok && strings.HasSuffix(v.said, entry.body) {
		entry.body = "" // The agent streamed the output as its reply.
	}
	v.said = ""
	t.yield(e.Child)
	t.headline(e, entry.style, entry.head)
	t.out.Quote(screen.Plain, entry.body)
	if request, ok := e.Data.(*contracts.RequestPending); ok {
		Ask(t.out, request.Ask)
	}
}

// hear passes on a piece of text. Where several may speak at once, it passes on
// whole lines, or their words would be shuffled together.
func (t *Teller) hear(v *voice, e contracts.Event, text string) {
	if v.last.Type != e.Type {
		t.release(v)
		v.said = ""
	}
	v.said = v.said[max(len(v.said)-contracts.MaxInline, 0):] + text
	v.held, v.last = v.held+text, e
	alone := e.Child == t.lead && (t.isReply(e) || !t.cast.AtWork())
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

func (t *Teller) isReply(e contracts.Event) bool {
	_, isText := e.Data.(*contracts.AgentText)
	return isText && t.reply != nil && e.Child == t.lead
}

func (t *Teller) speak(e contracts.Event, text string) {
	if text == "" {
		return
	}
	to, head, gutter := t.out, "agent", screen.Gutter
	switch e.Data.(type) {
	case *contracts.AgentThought:
		head = "agent thinks"
	case *contracts.SetupOutput:
		head = "setup"
	default:
	}
	switch goesOn := t.speaker == e.Child && t.speaking == e.Type; {
	case t.isReply(e):
		to, gutter = t.reply, ""
		t.endLine(t.out)
	case !goesOn:
		t.yield(e.Child)
		t.headline(e, screen.Dim, head)
	}
	t.speaker, t.speaking = e.Child, e.Type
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

func (t *Teller) headline(e contracts.Event, style screen.Style, head string) {
	prefix := "· "
	if t.reply == nil {
		prefix = fmt.Sprintf("%s %-3s ", e.Time.Local().Format(time.TimeOnly), e.Run)
	}
	if e.Child != "" {
		prefix += "[" + e.Child + "] "
	}
	t.out.Println(style, screen.Line(prefix+head))
}
