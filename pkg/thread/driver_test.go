package thread_test

import (
	"cmp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

var (
	ref   = contracts.Ref{Project: "p", Thread: "t"}
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

// driver plays the clients, the node and the clock around one family. Every
// decision passes its audit.
type driver struct {
	t      *testing.T
	family *thread.Family
	now    time.Time
	audit  *audit
	ids    int

	// What the node remembers.
	done, waits uint64
	last        thread.Report
	steers      []contracts.Message
}

func newDriver(t *testing.T) *driver {
	t.Helper()
	return &driver{t: t, family: thread.New(ref), now: start, audit: newAudit(t)}
}

// phrase is "name word word key=value".
type phrase struct {
	name    string
	words   []string
	options map[string]string
}

func parsePhrase(text string) phrase {
	fields := strings.Fields(text)
	p := phrase{name: fields[0], options: map[string]string{}}
	for _, field := range fields[1:] {
		if key, value, ok := strings.Cut(field, "="); ok {
			p.options[key] = value
		} else {
			p.words = append(p.words, field)
		}
	}
	return p
}

func (p phrase) word(i int) string {
	if i < len(p.words) {
		return p.words[i]
	}
	return ""
}

func (p phrase) number(key string, otherwise uint64) uint64 {
	if n, err := strconv.ParseUint(p.options[key], 10, 64); err == nil {
		return n
	}
	return otherwise
}

func (d *driver) duration(text, otherwise string) time.Duration {
	duration, err := time.ParseDuration(cmp.Or(text, otherwise))
	require.NoError(d.t, err)
	return duration
}

// do carries out one line of a transcript, and describes the result.
func (d *driver) do(line string) string {
	p := parsePhrase(line)
	if query, ok := queries[p.name]; ok {
		return cmp.Or(strings.Join(query(d.family), ", "), "nothing")
	}
	return describe(d.decide(d.input(p, line)))
}

func (d *driver) decide(in thread.Input) thread.Decision {
	decision := d.audit.decide(d.family, in, d.now)
	d.family = decision.Next
	return decision
}

func (d *driver) input(p phrase, line string) thread.Input {
	switch p.name {
	case "claim":
		return d.claim(p)
	case "report":
		return d.report(p, strings.TrimPrefix(line, p.name))
	case "repeat":
		return d.last
	case "screen":
		return thread.Verdict{
			Request: p.word(0), Decision: contracts.Decision(p.word(1)), ExpireAfter: d.duration(p.options["expire"], "24h"),
			ParkAfter: d.duration(p.options["park"], "5m"), ClosureTimeout: 30 * time.Minute,
		}
	case "tick": // tick 5s n1=i2, where "n1=" is a node without a heartbeat
		d.now = d.now.Add(d.duration(p.word(0), "0s"))
		return thread.Tick{Nodes: p.options}
	}
	return d.command(p)
}

// positions names the fields that a verb's words fill. Options fill the others.
var positions = map[contracts.Verb][]string{
	contracts.VerbSend:    {"id", "mode"},
	contracts.VerbStop:    {"id"},
	contracts.VerbPromote: {"message"},
	contracts.VerbRemove:  {"message"},
	contracts.VerbEdit:    {"message", "text"},
	contracts.VerbMove:    {"message"},
	contracts.VerbAnswer:  {"request", "decision"},
}

func (d *driver) command(p phrase) thread.Command {
	d.ids++
	verb, fields := contracts.Verb(p.name), map[string]string{"id": "id" + strconv.Itoa(d.ids)}
	if verb == contracts.VerbSend {
		fields["text"], fields["agent"] = "hello", "shell"
	}
	for i, word := range p.words {
		fields[positions[verb][i]] = word
	}
	var nodes thread.Liveness
	for key, value := range p.options {
		switch key {
		case "gone":
			nodes = thread.Liveness{value: ""}
		case "after": // Time passes without a tick.
			d.now = d.now.Add(d.duration(value, ""))
		default:
			fields[key] = value
		}
	}
	body, err := contracts.JSON.Marshal(fields)
	require.NoError(d.t, err)
	cmd, no := contracts.ParseCommand(verb, body)
	return thread.Command{ID: fields["id"], Verb: verb, Body: cmd, Objection: no, Nodes: nodes}
}

// sender speaks as the node that the orders name, unless options say otherwise.
func (d *driver) sender(p phrase) thread.Report {
	orders := d.family.Orders("")
	return thread.Report{Node: cmp.Or(p.options["node"], orders.Node, "n1"), Report: wire.Report{
		Incarnation: cmp.Or(p.options["life"], orders.Incarnation, "i1"), Epoch: p.number("epoch", orders.Epoch),
	}}
}

func (d *driver) claim(p phrase) thread.Report {
	r := d.sender(p)
	r.Claim = &wire.Claim{
		Run: cmp.Or(p.word(0), d.family.Orders("").Run), StopTimeout: time.Minute,
		Isolation: contracts.Proof(cmp.Or(p.options["isolation"], "namespace")),
	}
	return r
}

// report sends a list of items. The node has passed its orders on to the agent
// by then, unless the first item says read=no.
func (d *driver) report(p phrase, list string) thread.Report {
	orders, r := d.family.Orders(""), d.sender(p)
	r.Number = p.number("number", orders.Reports+1)
	current := r.Node == orders.Node && r.Epoch == orders.Epoch && r.Number > orders.Reports
	for _, o := range orders.Pending {
		if current && p.options["read"] != "no" && o.Seq > d.done {
			d.done = o.Seq
			d.audit.passed(o)
			if o.Steer != nil {
				d.steers = append(d.steers, *o.Steer)
			}
		}
	}
	r.Done = d.done
	for text := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(text) != "" {
			item := parsePhrase(text)
			require.Contains(d.t, items, item.name)
			r.Items = append(r.Items, items[item.name](d, item))
		}
	}
	d.last = r
	return r
}
