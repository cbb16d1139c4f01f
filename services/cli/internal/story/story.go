// Package story tells a thread's events to people.
package story

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// Teller writes events as they come. It joins the pieces of the agent's text.
type Teller struct {
	out *screen.Writer
	// reply takes the agent's text as it is. Without it, the text is quoted in out.
	reply *screen.Writer
	// speaking is the type of the text that is being joined.
	speaking contracts.EventType
	// unfinished is the writer whose last line has not ended.
	unfinished *screen.Writer
	// said is the end of the text that is being joined.
	said string
}

// Timeline tells everything in one place, with times.
func Timeline(out *screen.Writer) *Teller { return &Teller{out: out} }

// Conversation tells the agent's text to reply, and what else matters to aside.
func Conversation(reply, aside *screen.Writer) *Teller { return &Teller{out: aside, reply: reply} }

// Tell writes one event, or nothing if it is only bookkeeping.
func (t *Teller) Tell(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.AgentText:
		if t.reply != nil {
			t.speak(e, t.reply, "", "", data.Text)
		} else {
			t.speak(e, t.out, "agent", screen.Gutter, data.Text)
		}
	case *contracts.AgentThought:
		t.speak(e, t.out, "agent thinks", screen.Gutter, data.Text)
	default:
		entry := describe(e)
		if entry.rank == bookkeeping || entry.rank == background && t.reply != nil {
			return
		}
		if _, ok := data.(*contracts.ToolEnded); ok && strings.HasSuffix(t.said, entry.body) {
			entry.body = "" // The agent streamed the output as its reply.
		}
		t.Pause()
		t.headline(e, entry.style, entry.head)
		t.out.Quote(screen.Plain, entry.body)
		if request, ok := data.(*contracts.RequestPending); ok {
			Ask(t.out, request.Ask)
		}
	}
}

// Pause ends the agent's line, so that something else can be written.
func (t *Teller) Pause() {
	if t.unfinished != nil {
		fmt.Fprintln(t.unfinished)
	}
	t.speaking, t.unfinished, t.said = "", nil, ""
}

func (t *Teller) headline(e contracts.Event, style screen.Style, head string) {
	prefix := "· "
	if t.reply == nil {
		prefix = fmt.Sprintf("%s %-3s ", e.Time.Local().Format(time.TimeOnly), e.Run)
	}
	t.out.Println(style, screen.Line(prefix+head))
}

func (t *Teller) speak(e contracts.Event, to *screen.Writer, head, gutter, text string) {
	if t.speaking != e.Type {
		t.Pause()
		if t.speaking = e.Type; head != "" {
			t.headline(e, screen.Dim, head)
		}
	}
	t.said = t.said[max(len(t.said)-contracts.MaxInline, 0):] + text
	for line := range strings.Lines(text) {
		if t.unfinished == nil {
			line = gutter + line
		}
		fmt.Fprint(to, line)
		if t.unfinished = to; strings.HasSuffix(line, "\n") {
			t.unfinished = nil
		}
	}
}
