package transcript

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

const restored = "Your workspace was restored from its last checkpoint. "

// A reteller turns a thread's events into the entries of a transcript.
type reteller struct {
	to    *Transcript
	reply Reply
	// calls and requests have the titles of those that are open.
	calls, requests map[string]string
	// reworded is the word to go on after a usage limit, if a person has edited that.
	reworded string
}

func newReteller(t *Transcript) *reteller {
	return &reteller{to: t, reply: Reply{Most: longestEntry}, calls: map[string]string{}, requests: map[string]string{}}
}

func (r *reteller) add(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered:
		r.message(e.Run, data.Message)
	case *contracts.MessageEdited:
		if data.Continues != "" {
			r.reworded = data.ID
		}
	case *contracts.MessageReturned:
		r.forget(func(told entry) bool { return told.message == data.ID })
	case *contracts.SessionChanged:
		if data.Cleared {
			r.reply.Take()
			*r.to = Transcript{}
		}
	case *contracts.AgentText:
		r.reply.Add(data)
	case *contracts.ToolStarted:
		r.endReply()
		r.calls[data.Call] = oneLine(data.Title)
	case *contracts.ToolUpdated:
		r.calls[data.Call] = oneLine(data.Title)
	case *contracts.ToolEnded:
		r.say(call, fmt.Sprintf("%s (%s)\n%s", r.calls[data.Call], data.Outcome, contracts.Abridge(data.Output, Output)))
		delete(r.calls, data.Call)
	case *contracts.RequestRaised:
		r.requests[data.ID] = oneLine(cmp.Or(data.Command, data.Title))
	case *contracts.RequestSettled:
		r.settled(data)
	case *contracts.RunEnded:
		r.ended(e.Run, data)
	default:
		r.say(note, noteOn(e))
	}
}

func (r *reteller) message(run string, m contracts.Message) {
	told := entry{Speaker: user, Text: m.Text, message: m.ID, run: run}
	switch {
	case m.Unprompted:
		told.Speaker, told.Text = note, "You began this turn by yourself."
	case m.Continues != "" && m.ID != r.reworded:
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

func (r *reteller) settled(s *contracts.RequestSettled) {
	switch why := r.requests[s.Request] + "\nThe reason: " + s.Reason; {
	case s.Value != "":
		r.say(answer, contracts.Abridge(string(s.Value), contracts.MaxInline))
	case s.Outcome != contracts.RequestDenied || s.Reason == "":
	case s.By == contracts.ByPolicy: // There can be any number of these, so they do not count as people's words.
		r.say(note, "The policy denied this: "+why)
	default:
		r.say(denial, why)
	}
	delete(r.requests, s.Request)
}

func (r *reteller) ended(run string, end *contracts.RunEnded) {
	r.endReply()
	switch {
	case end.Cause == contracts.CauseUnsupported, end.Cause == contracts.CauseBarred:
		r.forget(func(told entry) bool { return told.run == run }) // The model never got the message.
	case end.Cause != "":
		r.say(note, fmt.Sprintf("This turn was cut short: %s (%s).", end.Outcome, end.Cause))
	case end.Outcome != contracts.RunCompleted:
		r.say(note, fmt.Sprintf("This turn was cut short: %s.", end.Outcome))
	}
}

// noteOn is empty for most events.
func noteOn(e contracts.Event) string {
	switch data := e.Data.(type) {
	case *contracts.ChildCreated:
		return "Another agent started you to work on: " + data.Title
	case *contracts.AgentNotice:
		if e.Run == "" { // It is how a native subagent was briefed.
			return data.Text
		}
	case *contracts.ThreadRecovered:
		if data.Lost != "" {
			return restored + data.Lost
		}
	case *contracts.ThreadMoved:
		if data.Lost != "" {
			return restored + "A person gave up the work that could not be saved: " + data.Lost + "."
		}
	case *contracts.WorkspaceLost:
		return restored + data.Lost
	default:
	}
	return ""
}

func (r *reteller) say(speaker, text string) {
	if text != "" {
		r.endReply()
		r.to.add(entry{Speaker: speaker, Text: text})
	}
}

func (r *reteller) endReply() {
	if said := r.reply.Take(); said != "" {
		r.to.add(entry{Speaker: agent, Text: said})
	}
}

func (r *reteller) forget(match func(entry) bool) {
	r.to.Entries = slices.DeleteFunc(r.to.Entries, match)
}

func oneLine(title string) string {
	return strings.ReplaceAll(contracts.Abridge(title, Output), "\n", " ")
}
