// Package redact knows which parts of an event are the words of a person or an agent.
// It finds them and chooses the events that a redact covers (select.go), and removes them (texts.go).
package redact

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// texts points to all that an event has of users' and agents' words.
type texts struct {
	words  []*string
	values []*contracts.Value
	// wholes and attachments refer to objects with more.
	wholes      []**contracts.Blob
	attachments []*[]contracts.Attachment
	// inherited names the object with the conversation that a fork began with.
	inherited *string
}

func (t *texts) add(words ...*string) { t.words = append(t.words, words...) }

// textsOf leaves out ids, names, figures and Belay's own reasons. A test lists those.
func textsOf(p contracts.Payload) (t texts) {
	if m := messageOf(p); m != nil {
		t.add(&m.Text)
		t.attachments = append(t.attachments, &m.Attachments)
	}
	if piece := pieceOf(p); piece != nil {
		t.add(piece)
	}
	switch data := p.(type) {
	case *contracts.ThreadCreated:
		t.add(&data.Title)
		if data.Fork != nil && data.Fork.Transcript != "" {
			t.inherited = &data.Fork.Transcript
		}
	case *contracts.ChildCreated:
		t.add(&data.Title)
	case *contracts.ThreadTitled:
		t.add(&data.Title)
	case *contracts.ScheduleAdded:
		t.add(&data.Text)
	case *contracts.CommandRefused:
		t.add(&data.Detail)
	case *contracts.AgentNotice:
		t.add(&data.Text)
	case *contracts.SandboxBlocked:
		t.add(&data.Detail)
	case *contracts.ModelWaiting:
		t.add(&data.Detail)
	case *contracts.AgentPlan:
		for i := range data.Entries {
			t.add(&data.Entries[i].Text)
		}
	case *contracts.AgentBackground:
		for i := range data.Commands {
			t.add(&data.Commands[i])
		}
	case *contracts.ToolStarted:
		t.addAction(&data.Action)
	case *contracts.ToolUpdated:
		t.addAction(&data.Action)
	case *contracts.ToolEnded:
		t.add(&data.Output)
		t.wholes = append(t.wholes, &data.Whole)
	case *contracts.RequestRaised:
		t.addAsk(&data.Ask)
	case *contracts.RequestPending:
		t.addAsk(&data.Ask)
		t.add(&data.Reason, &data.Prefix)
	case *contracts.RequestSettled:
		t.add(&data.Reason)
		t.values = append(t.values, &data.Value)
		if data.Grant != nil {
			t.add(&data.Grant.Title, &data.Grant.Prefix, &data.Grant.Host)
		}
	case *contracts.RunEnded:
		t.add(&data.Error)
	case *contracts.EnvironmentClosing:
		t.add(&data.Error)
	case *contracts.EnvironmentReleased:
		for i := range data.Ended {
			t.add(&data.Ended[i])
		}
	case *contracts.ChildEnded:
		t.add(&data.Result, &data.Error)
		t.addPatch(data.Diff)
	case *contracts.TaskAnswered:
		t.add(&data.Error)
		for i := range data.Tasks {
			task := &data.Tasks[i]
			t.add(&task.Title, &task.Result, &task.Error)
			t.addPatch(task.Diff)
		}
	case *contracts.CheckpointTaken:
		t.addPatch(data.Diff)
	}
	return t
}

func (t *texts) addAction(a *contracts.Action) {
	t.add(&a.Title, &a.Command, &a.Dir, &a.Host, &a.Plan)
	t.values, t.wholes = append(t.values, &a.Input), append(t.wholes, &a.Whole)
	for i := range a.Paths {
		t.add(&a.Paths[i])
	}
	for i := range a.Links {
		t.add(&a.Links[i].Path, &a.Links[i].Target)
	}
	for i := range a.Diffs {
		t.add(&a.Diffs[i].Path, &a.Diffs[i].Old, &a.Diffs[i].New)
	}
}

func (t *texts) addAsk(a *contracts.Ask) {
	t.addAction(&a.Action)
	t.values = append(t.values, &a.Schema)
}

func (t *texts) addPatch(p *contracts.Patch) {
	if p != nil {
		t.add(&p.Text)
		t.wholes = append(t.wholes, &p.Whole)
	}
}

func messageOf(p contracts.Payload) *contracts.Message {
	switch data := p.(type) {
	case *contracts.MessageQueued:
		return &data.Message
	case *contracts.MessageDelivered:
		return &data.Message
	case *contracts.MessageReturned:
		return &data.Message
	case *contracts.MessageEdited:
		return &data.Message
	case *contracts.MessageMoved:
		return &data.Message
	case *contracts.MessageRemoved:
		return &data.Message
	default:
		return nil
	}
}

// pieceOf returns the text of an event that is one piece of a stream of them.
func pieceOf(p contracts.Payload) *string {
	switch data := p.(type) {
	case *contracts.AgentText:
		return &data.Text
	case *contracts.AgentThought:
		return &data.Text
	case *contracts.SetupOutput:
		return &data.Text
	default:
		return nil
	}
}

// all returns the texts that are in the event itself.
func (t texts) all() (all []string) {
	for _, word := range t.words {
		all = append(all, *word)
	}
	for _, value := range t.values {
		all = append(all, string(*value))
	}
	for _, attachments := range t.attachments {
		for _, a := range *attachments {
			all = append(all, a.Name)
		}
	}
	return slices.DeleteFunc(all, func(text string) bool { return text == "" || text == contracts.Erased })
}

func (t texts) objects() (objects []string) {
	if t.inherited != nil {
		objects = append(objects, *t.inherited)
	}
	for _, whole := range t.wholes {
		if *whole != nil {
			objects = append(objects, (*whole).Object)
		}
	}
	for _, attachments := range t.attachments {
		for _, a := range *attachments {
			objects = append(objects, a.Object)
		}
	}
	return objects
}

func (t texts) none() bool { return len(t.all())+len(t.objects()) == 0 }

// Blank removes the texts of the events that a redaction covers, and reports whether there
// were any. It changes the events' data in place, so nothing else may share that.
func Blank(events []contracts.Event, r contracts.Redaction) (changed bool) {
	ranges := r.Events
	for _, e := range events {
		i := slices.IndexFunc(ranges, func(r contracts.EventRange) bool { return r.First <= e.Seq && e.Seq <= r.Last })
		t := textsOf(e.Data)
		// A fork's title can go with its first message, and leave it its earlier conversation.
		if t.inherited != nil && !slices.Contains(r.Objects, *t.inherited) {
			t.inherited = nil
		}
		if i < 0 || t.none() {
			continue
		}
		changed = true
		t.blank()
		// One mark stands for all the pieces.
		if piece := pieceOf(e.Data); piece != nil && e.Seq != ranges[i].First {
			*piece = ""
		}
	}
	return changed
}

func (t texts) blank() {
	if t.inherited != nil {
		*t.inherited = ""
	}
	for _, word := range t.words {
		if *word != "" {
			*word = contracts.Erased
		}
	}
	for _, value := range t.values {
		*value = ""
	}
	for _, whole := range t.wholes {
		*whole = nil
	}
	for _, attachments := range t.attachments {
		*attachments = nil
	}
}
