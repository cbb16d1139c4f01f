// Package story tells a family's events to people.
package story

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/speech"
	"github.com/belay-run/belay/internal/tally"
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
	// editor is nil if text is told as it comes.
	editor editor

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
	// writing is set while a message has been heard in part, and not ended.
	writing bool
	// planning is the last call with a plan, and shown the last plan that a request had.
	planning contracts.ToolCall
	shown    string
}

// Timeline tells everything in one place, with times.
func Timeline(out *screen.Writer, lead string) *Teller { return Conversation(nil, out, lead) }

// History is a Timeline of the past. It leaves out the messages that were taken back.
func History(out *screen.Writer, lead string) *Teller {
	t := Timeline(out, lead)
	t.editor = &hindsight{since: map[string]int{}}
	return t
}

// Conversation tells the lead's text to reply, and what else matters to aside. Unless
// reply is a terminal, it gets each message when that can no longer be taken back.
func Conversation(reply, aside *screen.Writer, lead string) *Teller {
	t := &Teller{out: aside, reply: reply, lead: lead, cast: Cast{}, voices: map[string]*voice{}, unfinished: map[*screen.Writer]bool{}}
	if reply != nil && !reply.Terminal {
		t.editor = &fairCopy{lead: lead}
	}
	return t
}

// Tell writes one event, or nothing if it is only bookkeeping.
func (t *Teller) Tell(e contracts.Event) {
	if t.editor == nil {
		t.tell(e)
		return
	}
	for _, e := range t.editor.take(e) {
		t.tell(e)
	}
}

func (t *Teller) tell(e contracts.Event) {
	if e.Child != t.lead {
		t.cast.See(e)
	}
	if t.voices[e.Child] == nil {
		t.voices[e.Child] = new(voice)
	}
	figures := t.runs.See(e)
	v := t.voices[e.Child]
	t.punctuate(v, e)
	t.notePlan(v, e)
	switch data := e.Data.(type) {
	case *contracts.AgentText:
		v.writing = v.writing || data.Text != ""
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
		t.narrate(v, e, runUsage(data.Usage))
		t.narrate(v, e, describe(e))
	default:
		t.narrate(v, e, describe(e))
	}
}

// punctuate sets a message apart from the one before, or says that that one is void.
func (t *Teller) punctuate(v *voice, e contracts.Event) {
	effect := speech.EffectOf(e)
	if effect == speech.GoesOn || !v.writing {
		return
	}
	v.writing = false
	if effect == speech.TakesBack {
		t.narrate(v, e, entry{news, screen.Yellow, "the agent takes back its unfinished message above, and starts it again", ""})
	} else if _, isText := e.Data.(*contracts.AgentText); isText && (t.isReply(e) || v.last.Type == e.Type && v.said != "") {
		breaks := len(v.said) - len(strings.TrimRight(v.said, "\n"))
		if v.said == "" || v.last.Type != e.Type { // Another line has ended the message's last.
			breaks = 1
		}
		t.hear(v, e, "\n\n"[min(breaks, 2):])
	}
}

// notePlan shows a plan when its call ends, unless a request has shown it.
func (t *Teller) notePlan(v *voice, e contracts.Event) {
	var call contracts.ToolCall
	switch data := e.Data.(type) {
	case *contracts.ToolStarted:
		call = data.ToolCall
	case *contracts.ToolUpdated:
		call = data.ToolCall
	case *contracts.RequestPending:
		v.shown = cmp.Or(data.Plan, v.shown)
	case *contracts.ToolEnded:
		if p := v.planning; p.Call == data.Call && p.Plan != "" && p.Plan != v.shown {
			t.narrate(v, e, entry{news, screen.Bold, "the agent's plan" + whole(p.Whole), p.Plan})
		}
	default:
	}
	if call.Plan != "" {
		v.planning = call
	}
}

// Pause writes what is held back and ends its line, so that something else can be written.
func (t *Teller) Pause() {
	if t.editor != nil {
		for _, e := range t.editor.flush() {
			t.tell(e)
		}
	}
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
