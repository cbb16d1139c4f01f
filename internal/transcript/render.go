package transcript

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
)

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
