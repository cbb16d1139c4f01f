package console

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

// mostCards is how many of a project's requests the inbox shows, oldest first.
const mostCards = 100

func (c *console) inbox(*http.Request) view {
	actions := &wholeActions{bus: c.bus}
	return func(ctx context.Context, p *page) error {
		defer actions.forgetUnused()
		p.Frame, p.Title = "inbox", "Inbox"
		for _, project := range p.Projects {
			found, err := c.models.Requests(ctx, project, contracts.ListQuery{Limit: mostCards})
			if err != nil {
				return err
			}
			p.addCards(ctx, actions, project, found)
		}
		if p.Regions["cards"] == nil {
			p.add("cards", "none", "no-cards", nil)
		}
		return nil
	}
}

type card struct {
	contracts.Request
	Ref contracts.Ref
	May rights
	// Fields is the form for anything but an approval.
	Fields []field
}

// addCards shows at least one request of a project, and says if more wait than it shows.
func (p *page) addCards(ctx context.Context, actions *wholeActions, project string, open contracts.RequestPage) {
	more := open.Next != ""
	for i, request := range open.Requests {
		if i > 0 && p.isFull("cards") {
			more = true
			break
		}
		request.Action = actions.complete(ctx, project, request.Action)
		p.addCard(project, request)
	}
	if more {
		p.add("cards", "more-"+project, "more-cards", project)
	}
}

func (p *page) addCard(project string, request contracts.Request) {
	c := card{Request: request, Ref: contracts.Ref{Project: project, Thread: request.Thread}, May: p.Rights(project)}
	if request.Kind != contracts.KindApproval {
		c.Fields = fieldsOf(request.Schema)
	}
	p.add("cards", "card-"+c.Ref.String()+"."+request.ID, "card", c)
}

// field is one control. Without a Name, it is the whole answer.
type field struct {
	Name, Label, Help string
	// Type is string, number, choice, or json for all that has no better control.
	Type     string
	Required bool
	Choices  []choice
}

type choice struct {
	Label string
	Value contracts.Value
}

type schema struct {
	Type               any
	Title, Description string
	Const              contracts.Value
	Enum               []contracts.Value
	OneOf              []schema
	Properties         map[string]schema
	Required           []string
}

func fieldsOf(text contracts.Value) (fields []field) {
	var s schema
	if text == "" {
		s.Type = "string"
	} else if text.Decode(&s) != nil { // A schema of another shape gets the control for JSON.
		s = schema{}
	}
	if len(s.Properties) == 0 {
		return []field{s.field("", "Your answer", true)}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		fields = append(fields, s.Properties[name].field(name, name, slices.Contains(s.Required, name)))
	}
	return fields
}

func (s schema) field(name, label string, required bool) field {
	f := field{Name: name, Label: cmp.Or(s.Title, label), Help: s.Description, Type: "json", Required: required}
	for _, value := range s.Enum {
		f.Choices = append(f.Choices, choiceOf("", value))
	}
	for _, option := range s.OneOf {
		if option.Const != "" {
			f.Choices = append(f.Choices, choiceOf(option.Title, option.Const))
		}
	}
	switch kind, _ := s.Type.(string); {
	case f.Choices != nil:
		f.Type = "choice"
	case kind == "boolean":
		f.Type, f.Choices = "choice", []choice{{"Yes", "true"}, {"No", "false"}}
	case kind == "integer", kind == "number":
		f.Type = "number"
	case kind == "string":
		f.Type = kind
	}
	return f
}

func choiceOf(label string, value contracts.Value) choice {
	if label == "" && value.Decode(&label) != nil {
		label = string(value)
	}
	return choice{label, value}
}

const (
	// mostWhole is how many bytes of actions one page fetches.
	mostWhole = 2 << 20
	// fetchWithin bounds what the store adds to one drawing.
	fetchWithin = 2 * time.Second
)

// wholeActions has, for one page, the actions that were too large for the journal. A
// person should not have to decide on the beginning of a plan, or without the diff.
type wholeActions struct {
	bus *bus.Bus
	// used are those of this drawing, and kept those of the last.
	used, kept map[[2]string]contracts.Action
	size       int
	deadline   time.Time
}

// complete returns the whole of an action. Failing that, the part stays marked as cut.
func (w *wholeActions) complete(ctx context.Context, project string, part contracts.Action) contracts.Action {
	if part.Whole == nil || part.Whole.Size > mostWhole-w.size {
		return part
	}
	if w.used == nil {
		w.used, w.deadline = map[[2]string]contracts.Action{}, time.Now().Add(fetchWithin)
	}
	key := [2]string{project, part.Whole.Object}
	whole, known := w.kept[key]
	if !known {
		ctx, cancel := context.WithDeadline(ctx, w.deadline)
		defer cancel()
		store, err := client.New(w.bus.Conn, project)
		if err != nil {
			return part
		}
		stored, err := store.Open(ctx, part.Whole.Object)
		if err != nil {
			return part
		}
		defer stored.Close()
		if json.NewDecoder(io.LimitReader(stored, int64(part.Whole.Size))).Decode(&whole) != nil {
			return part
		}
	}
	w.used[key], w.size = whole, w.size+part.Whole.Size
	return whole
}

// forgetUnused ends a drawing.
func (w *wholeActions) forgetUnused() { w.kept, w.used, w.size = w.used, nil, 0 }
