package thread_test

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

var (
	ref   = contracts.Ref{Project: "p", Thread: "t"}
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

// driver plays the clients, the node and the clock around one family. Every
// decision passes its audit.
type driver struct {
	t       *testing.T
	family  *thread.Family
	now     time.Time
	audit   *audit
	ids     int
	events  []contracts.Event
	billed  contracts.Usage
	changes []thread.Change
	// joined is the seq at which the client without a message has joined.
	joined uint64
	// refusal is the detail of the last.
	refusal string
	// hurried leaves out all of the audit but that of the events.
	hurried bool

	// child is whom the current line is about. It is empty for the root.
	child string

	// What dispatch knows.
	drained thread.Drained
	// late is set while the next input is to know of no drain, and nodes are for that input alone.
	late      bool
	nodes     thread.Liveness
	store     thread.Store
	retention thread.Retention
	sleeps    []thread.Sleep

	// What the node remembers.
	limits contracts.Limits
	waits  uint64
	last   thread.Report
	seats  map[string]*seat
}

func newDriver(t *testing.T) *driver {
	t.Helper()
	return &driver{
		t: t, family: thread.New(ref), now: start, audit: newAudit(t),
		limits: contracts.Limits{Depth: 3, Tasks: 64, Wakeups: 20}, seats: map[string]*seat{},
	}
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
			p.options[key] = strings.TrimSuffix(value, ",")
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

func (p phrase) amount(key string) float64 {
	n, _ := strconv.ParseFloat(p.options[key], 64)
	return n
}

func (d *driver) duration(text, otherwise string) time.Duration {
	duration, err := time.ParseDuration(cmp.Or(text, otherwise))
	require.NoError(d.t, err)
	return duration
}

// do carries out one line of a transcript, and describes the result.
func (d *driver) do(line string) string {
	if query, ok := queries[d.address(line)]; ok {
		return cmp.Or(strings.Join(query(d), ", "), "nothing")
	}
	if answer, ok := d.aboutOutcome(parsePhrase(line)); ok {
		return answer
	}
	return describe(d.decide(d.input(line)))
}

// address takes the "c1:" off a line that is about a child.
func (d *driver) address(line string) string {
	child, rest, found := strings.Cut(line, ": ")
	if d.child = when(found, child); !found {
		rest = line
	}
	return strings.TrimSpace(rest)
}

func (d *driver) decide(in thread.Input) thread.Decision {
	world := thread.World{Now: d.now, Sleeps: d.sleeps, Nodes: d.nodes, Store: d.store, Retention: d.retention}
	if !d.late {
		world.Drained = d.drained
	}
	d.late, d.nodes = false, nil
	var decision thread.Decision
	if d.hurried {
		decision = d.family.Decide(in, world)
		for _, e := range decision.Events {
			d.audit.event(e)
		}
	} else {
		decision = d.audit.decide(d.family, in, world)
	}
	d.audit.work(decision)
	for _, bill := range d.family.Bills(decision.Change) {
		d.billed = d.billed.Plus(bill)
	}
	if decision.Receipt != nil {
		d.refusal = decision.Receipt.Detail
	}
	d.changes = append(d.changes, decision.Change)
	d.family, d.events = decision.Next, append(d.events, decision.Events...)
	return decision
}

func (d *driver) input(line string) thread.Input {
	line = d.address(line)
	p := parsePhrase(line)
	if slept := d.duration(p.options["slept"], "0s"); slept > 0 { // The input is the first after a sleep.
		d.sleeps = append(d.sleeps, thread.Sleep{From: d.now, Until: d.now.Add(slept)})
		d.now = d.now.Add(slept)
		delete(p.options, "slept")
	}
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
			ParkAfter: d.duration(p.options["park"], "5m"), ClosureTimeout: 30 * time.Minute, Prefix: strings.ReplaceAll(p.options["prefix"], "_", " "),
		}
	case "chore":
		return d.chore(p)
	case "drain": // It ends the drains that it does not name. gone=n1 is one of a node that is gone.
		d.drained = thread.Drained{Nodes: p.words}
		if gone := p.options["gone"]; gone != "" {
			d.drained = thread.Drained{Nodes: append(p.words, gone), Gone: []string{gone}}
		}
		d.late = p.options["tick"] == "late" // The next input is the first to know.
		return thread.Tick{}
	case "store": // store roomy, nearly or full
		fill := map[string]thread.Fill{"nearly": thread.NearlyFull, "full": thread.Full}[p.word(0)]
		d.store = thread.Store{Fill: fill, Refusal: contracts.Refuse(contracts.CodeBusy, "the store is nearly full")}
		return thread.Tick{}
	case "loss": // loss 2h, found that long after the last commit that is left
		d.now = d.now.Add(d.duration(p.word(0), "0s"))
		return thread.Loss{From: d.family}
	case "redacted":
		return thread.Redacted{Redaction: p.word(0)}
	case "restore": // restore 2h, that long after the backup
		from := d.now
		d.now = d.now.Add(d.duration(p.word(0), "0s"))
		return thread.Restore{From: from}
	case "retain":
		d.retention = thread.Retention{ArchiveAfter: d.duration(p.options["archive"], "0s"), DeleteAfter: d.duration(p.options["delete"], "0s")}
		return thread.Tick{}
	case "tick": // tick 5s n1=i2, where "n1=" is a node without a heartbeat
		d.now = d.now.Add(d.duration(p.word(0), "0s"))
		d.nodes = p.options
		return thread.Tick{}
	}
	return d.command(p)
}

// positions names the fields that a verb's words fill. Options fill the others.
var positions = map[contracts.Verb][]string{
	contracts.VerbSend:       {"id", "mode"},
	contracts.VerbStop:       {"id"},
	contracts.VerbPromote:    {"message"},
	contracts.VerbRemove:     {"message"},
	contracts.VerbEdit:       {"message", "text"},
	contracts.VerbMove:       {"message"},
	contracts.VerbSchedule:   {"id"},
	contracts.VerbUnschedule: {"schedule"},
	contracts.VerbAnswer:     {"request", "decision"},
	contracts.VerbRewind:     {"run"},
	contracts.VerbRedact:     {"message"},
}

func (d *driver) command(p phrase) thread.Command {
	d.ids++
	verb, fields := contracts.Verb(p.name), map[string]any{"id": "id" + strconv.Itoa(d.ids), "child": d.child}
	if verb == contracts.VerbSend || verb == contracts.VerbSchedule {
		fields["text"], fields["agent"] = "hello", when(!d.family.Exists(), "shell")
	}
	require.LessOrEqual(d.t, len(p.words), len(positions[verb]), "give %s its fields in positions, or write field=value", verb)
	for i, word := range p.words {
		fields[positions[verb][i]] = word
	}
	for key, value := range p.options {
		switch key {
		case "gone":
			d.nodes = thread.Liveness{value: ""}
		case "life":
			d.nodes = thread.Liveness{"n1": value}
		case "discard", "plan", "stop", "prefix":
			fields[key] = value == "yes"
		case "undo": // undo= is that of the latest rewind.
			fields["undo"], fields["rewind"] = true, value
		case "attach":
			fields["attachments"] = []contracts.Attachment{{Object: value}}
		case "dir":
			fields["workspace"] = contracts.Workspace{Dir: value}
		case "after": // Time passes without a tick.
			d.now = d.now.Add(d.duration(value, ""))
		default:
			fields[key] = strings.ReplaceAll(value, "_", " ")
		}
	}
	body, err := contracts.JSON.Marshal(fields)
	require.NoError(d.t, err)
	cmd, no := contracts.ParseCommand(verb, body)
	in := thread.Command{ID: fields["id"].(string), Verb: verb, Body: cmd, Objection: no}
	if rewind, ok := cmd.(*contracts.Rewind); ok && no == nil {
		var target contracts.RewindPoint
		target, in.Objection = d.target(rewind)
		in.Target = &target
	}
	if redact, ok := cmd.(*contracts.Redact); ok { // The word stands for a message with its file, or a schedule.
		in.Selection = thread.Selection{Messages: []string{redact.Message}, Schedules: []string{redact.Message}, Through: d.family.Seq}
		in.Selection.Objects = []string{"t/" + redact.Message}
	}
	return in
}

// target looks up where a rewind leads, as dispatch does. It leaves it to the decision
// to refuse a family that is at work.
func (d *driver) target(c *contracts.Rewind) (contracts.RewindPoint, *contracts.Refusal) {
	if c.Undo {
		return d.family.Undoing(c.Rewind)
	}
	run, _, no := d.family.Ended(c.Run)
	if no != nil {
		return contracts.RewindPoint{}, no
	}
	end := slices.IndexFunc(d.events, func(e contracts.Event) bool { return e.Type == "run.ended" && e.Run == run })
	return d.family.RewindTo(thread.PointOf(d.events[end]))
}
