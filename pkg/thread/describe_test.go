package thread_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
)

// shown are the fields of an event's data that a transcript spells out.
var shown = []string{
	"message", "request", "call", "stop", "node", "outcome", "by", "proof",
	"lane", "steer", "before", "after_cancel", "left_node",
}

func describe(d thread.Decision) string {
	if d.Receipt != nil && d.Receipt.Status == contracts.Refused {
		return "refused " + string(d.Receipt.Code)
	}
	var events []string
	for _, e := range d.Events {
		events = append(events, describeEvent(e))
	}
	return cmp.Or(strings.Join(events, ", "), "nothing")
}

func describeEvent(e contracts.Event) string {
	words := []any{e.Type, when(strings.HasPrefix(string(e.Type), "run."), e.Run)}
	if closing, ok := e.Data.(*contracts.EnvironmentClosing); ok {
		words = append(words, closing.Reason)
	}
	var data map[string]any
	if text, err := json.Marshal(e.Data); err != nil || json.Unmarshal(text, &data) != nil {
		return "unreadable " + string(e.Type)
	}
	for _, field := range shown {
		switch value := data[field].(type) {
		case bool:
			words = append(words, field)
		case string:
			words = append(words, when(field == "lane" || field == "before" || field == "left_node", field+"=")+value)
		}
	}
	return sentence(words...)
}

func sentence(words ...any) string { return strings.Join(strings.Fields(fmt.Sprintln(words...)), " ") }

func when(condition bool, word string) string {
	if condition {
		return word
	}
	return ""
}

// queries are the lines of a transcript that only look.
var queries = map[string]func(*thread.Family) []string{
	"status": func(f *thread.Family) []string { return []string{sentence(f.View().Status, f.View().Run)} },
	"detail": func(f *thread.Family) []string { return []string{strconv.Quote(f.View().Detail)} },
	"queue": func(f *thread.Family) (lines []string) {
		if f.View().Held {
			lines = append(lines, "held")
		}
		for _, q := range f.View().Queue {
			lines = append(lines, sentence(q.ID, when(q.Text != "hello", strconv.Quote(q.Text)), q.Lane))
		}
		return lines
	},
	"requests": func(f *thread.Family) (lines []string) {
		for _, r := range f.View().Requests {
			lines = append(lines, sentence(r.ID, r.State))
		}
		return lines
	},
	"effects": effects,
	"orders":  orders,
}

func effects(f *thread.Family) (lines []string) {
	fx := f.Effects()
	for _, w := range fx.Work {
		lines = append(lines, w.Subject())
	}
	for _, s := range fx.Screenings {
		lines = append(lines, s.Subject())
	}
	for _, seat := range fx.Seats {
		if m := seat.Marker; m != nil {
			lines = append(lines, sentence("marker", m.Stop, m.Run, m.Node, "epoch", m.Epoch))
		}
	}
	for _, g := range fx.Grants {
		lines = append(lines, sentence("grant", g.Decision, g.Title, "in", g.Scope, "by", g.By))
	}
	for _, h := range fx.Watch.Hosts {
		lines = append(lines, sentence("watch", h.Node, h.Incarnation))
	}
	if !fx.Watch.At.IsZero() {
		lines = append(lines, sentence("wake at", fx.Watch.At.Sub(start)))
	}
	return lines
}

func orders(f *thread.Family) []string {
	o := f.Orders("")
	lines := []string{sentence("epoch", o.Epoch, o.Run, when(o.Claimed, "claimed"), when(o.Teardown, "teardown"))}
	if o.Launch != nil {
		lines = append(lines, sentence("launch", o.Launch.Agent, o.Launch.Session, when(o.Launch.History > 0, "with history")))
	}
	for _, order := range o.Pending {
		switch {
		case order.Prompt != nil:
			lines = append(lines, sentence("prompt", order.Prompt.ID, when(order.Prompt.Text != "hello", strconv.Quote(order.Prompt.Text))))
		case order.Steer != nil:
			lines = append(lines, sentence("steer", order.Steer.ID))
		case order.Reply != nil:
			lines = append(lines, sentence("reply", order.Reply.Wait, order.Reply.Result, order.Reply.Value))
		case order.Continue != nil:
			for _, o := range order.Continue.Outcomes {
				lines = append(lines, sentence("tell", o.Request, o.Result, o.Value))
			}
		}
	}
	return lines
}
