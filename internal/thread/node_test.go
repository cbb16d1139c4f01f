package thread_test

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// seat is what the node remembers of one thread's agent.
type seat struct {
	done   uint64
	steers []contracts.Message
	// givenUp are the waits that the agent has withdrawn.
	givenUp []uint64
}

func (d *driver) seat() *seat {
	d.seats[d.child] = cmp.Or(d.seats[d.child], new(seat))
	return d.seats[d.child]
}

// configure changes the limits that the node sends with its claims.
func (d *driver) configure(p phrase) {
	l := &d.limits
	for key, limit := range map[string]*int{"depth": &l.Depth, "tasks": &l.Tasks, "wakeups": &l.Wakeups} {
		if n, err := strconv.Atoi(p.options[key]); err == nil {
			*limit = n
		}
	}
	l.Tokens, l.Cost = int64(p.amount("tokens")), p.amount("cost")
	l.RunTimeMS = d.duration(p.options["run_time"], "0s").Milliseconds()
	l.SilenceMS = d.duration(p.options["silence"], "0s").Milliseconds()
}

// pass gives an order to the agent, and returns what the node then has to report.
func (d *driver) pass(o wire.Order) []wire.Item {
	s := d.seat()
	s.done = o.Seq
	d.audit.passed(o)
	if o.Steer != nil {
		s.steers = append(s.steers, *o.Steer)
	}
	if o.Reply == nil || slices.Contains(s.givenUp, o.Reply.Wait) {
		return nil
	}
	var fetched []wire.Item
	for _, task := range o.Reply.Tasks {
		if task.New {
			fetched = append(fetched, wire.Item{Fetched: []string{task.Task}})
		}
	}
	return fetched
}

// sender speaks as the node that the orders name, unless options say otherwise.
func (d *driver) sender(p phrase) thread.Report {
	orders := d.family.Orders(d.child)
	return thread.Report{Node: cmp.Or(p.options["node"], orders.Node, "n1"), Report: wire.Report{
		Child: d.child, Incarnation: cmp.Or(p.options["life"], orders.Incarnation, "i1"), Epoch: p.number("epoch", orders.Epoch),
	}}
}

func (d *driver) claim(p phrase) thread.Report {
	r := d.sender(p)
	r.Claim = &wire.Claim{
		Run: cmp.Or(p.word(0), d.family.Orders(d.child).Run), StopTimeout: time.Minute, Limits: d.limits,
		Isolation: contracts.Proof(cmp.Or(p.options["isolation"], "namespace")),
	}
	return r
}

// report sends a list of items. The node has passed its orders on to the agent
// by then, unless the first item says read=no.
func (d *driver) report(p phrase, list string) thread.Report {
	orders, r := d.family.Orders(d.child), d.sender(p)
	r.Number = p.number("number", orders.Reports+1)
	current := r.Node == orders.Node && r.Epoch == orders.Epoch && r.Number > orders.Reports
	for _, o := range orders.Pending {
		if current && p.options["read"] != "no" && o.Seq > d.seat().done {
			r.Items = append(r.Items, d.pass(o)...)
		}
	}
	r.Done = d.seat().done
	for text := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(text) != "" {
			words := parsePhrase(text)
			require.Contains(d.t, items, words.name)
			item := items[words.name](d, words)
			item.Sub = words.options["sub"]
			r.Items = append(r.Items, item)
		}
	}
	d.last = r
	return r
}

// chore answers the chore that the orders have, or the one that id= names. "chore" finds
// the folder as the journal has it, and "chore 2" at the checkpoint k2. It can instead be
// "gone", "failed" to save, or saved and "stuck" in its rewind.
func (d *driver) chore(p phrase) thread.Report {
	chore := cmp.Or(d.family.Orders(d.child).Chore, new(wire.Chore))
	done := &wire.ChoreDone{ID: p.number("id", chore.ID), Saved: &contracts.CheckpointTaken{Checkpoint: chore.Place.Checkpoint, Omitted: p.options["omit"]}}
	if number, err := strconv.ParseUint(p.word(0), 10, 64); err == nil {
		done.Saved.Commit, done.Saved.Number = "k"+p.word(0), number
	}
	switch {
	case p.word(0) == "gone":
		done.Gone, done.Saved = true, nil
	case p.word(0) == "failed":
		done.Error, done.Saved = "disk full", nil
	case p.word(0) == "stuck":
		done.Error = "index.lock exists"
	case chore.Rewind != nil:
		done.Rewound, done.Inexact = new(*chore.Rewind), p.options["inexact"]
		done.Rewound.Number = done.Saved.Number + 1
	}
	d.last = thread.Report{Node: cmp.Or(p.options["node"], chore.Node), Report: wire.Report{Child: d.child, Chore: done}}
	return d.last
}
