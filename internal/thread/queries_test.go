package thread_test

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// queries are the lines of a transcript that only look.
var queries = map[string]func(*driver) []string{
	"status": func(d *driver) []string { return []string{sentence(d.view().Status, d.view().Run)} },
	"detail": func(d *driver) []string { return []string{strconv.Quote(d.view().Detail)} },
	"stays":  func(d *driver) []string { return []string{strconv.Quote(d.view().Stays)} },
	"queue": func(d *driver) (lines []string) {
		if d.view().Held {
			lines = append(lines, "held")
		}
		for _, q := range d.view().Queue {
			lines = append(lines, sentence(q.ID, when(q.Text != "hello", strconv.Quote(q.Text)), q.Lane))
		}
		return lines
	},
	"requests": func(d *driver) (lines []string) {
		for _, r := range d.view().Requests {
			lines = append(lines, sentence(r.ID, r.State, quoted(r.Prefix), when(r.Child != "", "from "+r.Child)))
		}
		return lines
	},
	"children": func(d *driver) (lines []string) {
		for _, c := range d.view().Children {
			lines = append(lines, sentence(c.Child, c.Status, c.Run, c.Outcome, when(c.Held, "held")))
		}
		return lines
	},
	"schedules": func(d *driver) (lines []string) {
		for _, s := range d.family.ScheduleList().Schedules {
			lines = append(lines, sentence(s.ID, nextTime(s.NextAt)))
		}
		return lines
	},
	"why": func(d *driver) []string { return []string{strconv.Quote(d.refusal)} },
	"folders": func(d *driver) (lines []string) {
		for _, f := range d.view().Folders {
			lines = append(lines, sentence(f.Child, f.Node, quoted(f.Unsaved), when(f.Saving, "saving"), when(f.Discarded, "discarded")))
		}
		return lines
	},
	"changes": func(d *driver) []string {
		changes, _ := d.family.Changes(d.child)
		return []string{sentence(changes.From+".."+changes.Commit, quoted(changes.Unsaved))}
	},
	// retold lists the messages of the transcript that an agent which is being launched would get.
	"retold": func(d *driver) []string {
		launch := d.family.Orders(d.child).Launch
		if launch.Spans == nil {
			return d.delivered([]wire.Span{{Through: launch.History}})
		}
		return d.delivered(launch.Spans)
	},
	// forks lists the messages that a fork from each run, and one from a rewind, would know.
	"forks": func(d *driver) (lines []string) {
		describe := func(at thread.Point) string {
			return sentence(at.Run, at.Files.Commit, list("", d.delivered(d.family.Conversation(at.Child, at.Through))))
		}
		for _, e := range d.events {
			if e.Type == "run.ended" {
				lines = append(lines, describe(thread.PointOf(e)))
			}
		}
		if at := d.family.RewoundTo; at != nil {
			lines = append(lines, "now "+describe(*at))
		}
		return lines
	},
	"settings": func(d *driver) []string {
		v := d.view()
		return []string{sentence(v.Agent, v.Model, v.Effort, when(v.Plan, "planning"), v.Approvals)}
	},
	"sandbox": func(d *driver) []string {
		if s := d.view().Sandbox; s != nil {
			return []string{sentence(s.Walls, quoted(s.Unwalled))}
		}
		return nil
	},
	// hosts is what the orders say of them.
	"hosts": func(d *driver) (lines []string) {
		hosts := cmp.Or(d.family.Orders(d.child).Hosts, new(wire.Hosts))
		for _, h := range hosts.Known {
			lines = append(lines, sentence(h.Request, cmp.Or(h.Result, "open"), quoted(h.Reason), when(h.Awaited, "awaited")))
		}
		return lines
	},
	"screenings": func(d *driver) (lines []string) {
		for _, s := range d.family.Effects().Screenings {
			lines = append(lines, sentence(s.Request.ID, s.Approvals))
		}
		return lines
	},
	"grants": func(d *driver) (lines []string) {
		for _, g := range d.family.Effects().Grants {
			byPrefix := g.Fingerprint == wire.PrefixFingerprint(g.Prefix)
			lines = append(lines, sentence(g.Decision, g.Scope, quoted(g.Title), g.Host, when(byPrefix, "by prefix "+g.Prefix)))
		}
		return lines
	},
	"forked": func(d *driver) []string {
		created, _ := d.family.Forking(new(contracts.Fork), thread.Point{Child: d.child})
		return []string{sentence(created.Agent, created.Approvals)}
	},
	"launch": func(d *driver) []string {
		l := d.family.Orders(d.child).Launch
		return []string{sentence(l.Agent, l.Model, l.Effort, when(l.Plan, "planning"), cmp.Or(l.Session, "without a session"))}
	},
	// reported is what a new process is told of its session's usage, and whether a choice was taken back.
	"reported": func(d *driver) []string {
		l := d.family.Orders(d.child).Launch
		return []string{sentence(l.Reported.Tokens.Tokens(), "tokens, cost", l.Reported.Cost, when(l.Reverts, "reverts"))}
	},
	"cause":      func(d *driver) []string { return []string{string(d.view().Cause)} },
	"background": func(d *driver) []string { return d.view().Background },
	// usage is that of each run which has some, and then the family's. Its bills must add up to that.
	"usage": func(d *driver) (lines []string) {
		for _, e := range d.events {
			if end, ok := e.Data.(*contracts.RunEnded); ok && end.Usage != nil {
				lines = append(lines, e.Run+" "+describeUsage(*end.Usage))
			}
		}
		require.Equal(d.t, describeUsage(d.view().Usage), describeUsage(d.billed))
		return append(lines, "all "+describeUsage(d.view().Usage))
	},
	"effects": effects,
	"orders":  orders,
}

func (d *driver) view() contracts.Thread {
	view, no := d.family.ViewOf(d.child)
	require.Nil(d.t, no)
	return view
}

func (d *driver) delivered(spans []wire.Span) (messages []string) {
	for _, span := range spans {
		for _, e := range d.events[span.After:span.Through] {
			if m, ok := e.Data.(*contracts.MessageDelivered); ok && e.Child == d.child {
				messages = append(messages, m.ID)
			}
		}
	}
	return messages
}

func effects(d *driver) (lines []string) {
	fx := d.family.Effects()
	for _, w := range fx.Work {
		lines = append(lines, w.Subject())
	}
	if fx.Redact != "" {
		lines = append(lines, "redact "+fx.Redact)
	}
	if fx.Erase {
		lines = append(lines, "erase")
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
	for _, node := range fx.Watch.Chores {
		lines = append(lines, sentence("watch the chores of", node))
	}
	if !fx.Watch.At.IsZero() {
		lines = append(lines, sentence("wake at", fx.Watch.At.Sub(start)))
	}
	return lines
}

func orders(d *driver) []string {
	o := d.family.Orders(d.child)
	lines := []string{sentence("epoch", o.Epoch, o.Run, when(o.Claimed, "claimed"), when(o.Teardown, "teardown"))}
	if o.Launch != nil {
		lines = append(lines, sentence("launch", o.Launch.Agent, o.Launch.Session, when(o.Launch.History > 0, "with history")))
		if saved := o.Launch.Saved; saved != nil {
			lines = append(lines, sentence("copy", saved.Copy[:1], when(o.Launch.Reverts, "reverting"), when(o.Launch.Reported.Cost > 0, fmt.Sprint("cost ", o.Launch.Reported.Cost))))
		}
		if place := o.Launch.Place; place != (wire.Place{Unsaved: place.Unsaved}) {
			lines = append(lines, sentence("folder", place.Owner, place.Generation, place.Checkpoint.Commit))
		}
	}
	if c := o.Chore; c != nil && c.Rewind != nil {
		lines = append(lines, sentence("rewind", c.ID, "from", c.Place.Checkpoint.Commit, "to", c.Rewind.Commit))
	} else if c != nil {
		lines = append(lines, sentence("save", c.ID))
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
