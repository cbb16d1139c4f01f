// Package wording has the phrases that notices, the CLI and the console share. What it
// returns can hold an agent's text, which the caller has to escape.
package wording

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/belay-run/belay/contracts"
)

var causes = map[contracts.Cause]string{
	contracts.CauseRefused:     "refused by the model",
	contracts.CauseLogin:       "login needed",
	contracts.CauseUnsupported: "unsupported choice",
	contracts.CauseBarred:      "barred command",
}

// Cause names a cause, also one of a later release.
func Cause(c contracts.Cause) string {
	return cmp.Or(causes[c], strings.ReplaceAll(string(c), "_", " "))
}

// Outcome is how a run or a child ended, with the cause if there is one.
func Outcome[Word ~string](outcome Word, cause contracts.Cause) string {
	return string(outcome) + because(cause)
}

func because(cause contracts.Cause) string {
	if cause == "" {
		return ""
	}
	return " (" + Cause(cause) + ")"
}

// LastOutcome is that of a thread's last run. The cause is known only until the next begins.
func LastOutcome(t contracts.Summary) string {
	if t.Run != "" {
		return string(t.LastOutcome)
	}
	return Outcome(t.LastOutcome, t.Cause)
}

// Waiting says that a turn waits on its model.
func Waiting(cause contracts.Cause) string { return "waiting on its model" + because(cause) }

// Stall is Waiting for a thread whose turn does so now, and otherwise empty.
func Stall(t contracts.Summary) string {
	if t.Status != contracts.StatusRunning || t.Run == "" || t.Detail == "" {
		return ""
	}
	return Waiting(t.Cause)
}

// InUse returns a thread's settings, with the agent's word for those that no one chose.
func InUse(t contracts.Thread) contracts.Settings {
	s := t.Settings(t.Plan)
	s.Approvals = t.Approvals
	if t.Offer != nil {
		s.Model, s.Effort = cmp.Or(s.Model, t.Offer.Model), cmp.Or(s.Effort, t.Offer.Effort)
	}
	return s
}

// Settings lists those that are set.
func Settings(s contracts.Settings) string {
	c := contracts.Choice{Agent: s.Agent, Model: s.Model, Effort: s.Effort, Approvals: s.Approvals}
	if s.Plan {
		c.Plan = &s.Plan
	}
	return strings.TrimPrefix(Choice(&c), "agent ")
}

// Choice lists what a message changes. It is empty for nil.
func Choice(c *contracts.Choice) string {
	if c == nil {
		return ""
	}
	var parts []string
	for _, part := range [][2]string{
		{"agent ", c.Agent}, {"model ", c.Model}, {"effort ", c.Effort}, {"approvals ", string(c.Approvals)},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+part[1])
		}
	}
	switch {
	case c.Plan == nil:
	case *c.Plan:
		parts = append(parts, "plan mode")
	default:
		parts = append(parts, "no plan mode")
	}
	return strings.Join(parts, ", ")
}

// StandIn says what a message stands for if its text is no one's words, and is empty otherwise.
func StandIn(m contracts.Message) string {
	switch {
	case m.Unprompted:
		return "the agent begins a turn by itself"
	case m.Continues != "":
		return "the agent goes on with run " + m.Continues + ", which a usage limit ended"
	}
	return ""
}

// Events names the first few of a redaction's events.
func Events(ranges []contracts.EventRange) string {
	const named = 8
	var words []string
	for _, r := range ranges[:min(len(ranges), named)] {
		words = append(words, fmt.Sprint(r.First))
		if r.Last > r.First {
			words[len(words)-1] += fmt.Sprint(" to ", r.Last)
		}
	}
	switch {
	case len(ranges) > named:
		words = append(words, "and more")
	case len(ranges) == 1 && ranges[0].First == ranges[0].Last:
		return "event " + words[0]
	}
	return "events " + strings.Join(words, ", ")
}

// Stop words the outcome of a Stop.
func Stop(s *contracts.StopSettled) string {
	if s.Outcome == contracts.StopStopped {
		return fmt.Sprintf("stopped (proof: %s)", s.Proof)
	}
	words := "the Stop " + string(s.Outcome)
	if s.Outcome == contracts.StopNotRunning {
		words = "nothing was running"
	}
	if s.Detail != "" {
		words += ": " + s.Detail
	}
	return words
}

// Gist is the beginning of what a call does, for a line or a cell.
func Gist(a contracts.Action) string {
	if a.Host != "" { // It is never cut, as its end says whose it is.
		return "connect to " + a.Host
	}
	return contracts.Abridge(cmp.Or(a.Command, a.Title, a.Tool), 100)
}

// Whole says where to get all of a text that was cut. It is empty for nil.
func Whole(b *contracts.Blob) string {
	if b == nil {
		return ""
	}
	return fmt.Sprintf(" (all %d bytes: belay blob %s)", b.Size, b.Object)
}

// Indent spreads JSON over lines, unless it would take thousands: each has up to 128 spaces.
func Indent(v contracts.Value) string {
	const mostLines = 5000
	lines := strings.Count(string(v), ",") + 2*strings.Count(string(v), "[") + 2*strings.Count(string(v), "{")
	var out bytes.Buffer
	if lines > mostLines || json.Indent(&out, []byte(v), "", "  ") != nil {
		return string(v)
	}
	return out.String()
}

// Background has the beginning of each command that runs in the background.
func Background(commands []string) (lines []string) {
	for _, command := range commands {
		lines = append(lines, contracts.Abridge(command, 200))
	}
	return lines
}

// Deadline words the time at which a request expires, if it has one yet.
func Deadline(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return " until " + at.Local().Format(time.DateTime)
}

// Noun is what people call a kind of child.
func Noun(kind contracts.ChildKind) string {
	if kind == contracts.ChildNative {
		return "subagent"
	}
	return "task"
}

// About says in brackets what a child is. It quotes the title, because an agent chose that.
func About(agent, title string) string {
	return fmt.Sprintf(" (%s: %q)", agent, contracts.Abridge(title, 60))
}

// Timing words how often a schedule fires.
func Timing(t contracts.Timing) string {
	if t.Cron == "" {
		return "once"
	}
	return "cron " + t.Cron
}

// Next words a schedule's next firing, in the schedule's own zone.
func Next(s contracts.Scheduled) string {
	zone, err := time.LoadLocation(s.Zone)
	if err != nil { // The server knows a newer one.
		zone = time.UTC
	}
	return s.NextAt.In(zone).Format(time.DateTime) + " " + zone.String()
}

// Point words where a rewind leads.
func Point(p contracts.RewindPoint) string {
	if p.Undoes != "" {
		return "the moment before rewind " + p.Undoes
	}
	return "the end of " + p.To
}

// Tally words the size of a change.
func Tally(files, added, removed int) string {
	switch files {
	case 0:
		return "no file changed"
	case 1:
		return fmt.Sprintf("1 file changed, +%d -%d", added, removed)
	}
	return fmt.Sprintf("%d files changed, +%d -%d", files, added, removed)
}

// Partial goes with every figure that may be too low.
const Partial = "partial: the model may have billed more"

// Tokens is the count of one kind.
type Tokens struct {
	Kind  string
	Count int64
}

// Kinds returns every kind of token, in the order to show them.
func Kinds(u contracts.Usage) []Tokens {
	return []Tokens{
		{"input", u.InputTokens},
		{"output", u.OutputTokens},
		{"cache read", u.CacheReadTokens},
		{"cache write", u.CacheWriteTokens},
		{"thought", u.ThoughtTokens},
	}
}

// Costs returns an amount for each currency.
func Costs(u contracts.Usage) (costs []string) {
	for _, currency := range slices.Sorted(maps.Keys(u.Cost)) {
		format := "%.2f %s"
		if u.Cost[currency] < 0.1 { // One turn often costs less than a cent.
			format = "%.4f %s"
		}
		cost := message.NewPrinter(language.English).Sprintf(format, u.Cost[currency], currency)
		costs = append(costs, strings.TrimSpace(cost))
	}
	return costs
}

// Usage is all figures in one line. It is empty if there are none, and none are missing.
func Usage(u contracts.Usage) string {
	var kinds []string
	for _, tokens := range Kinds(u) {
		if tokens.Count > 0 {
			kinds = append(kinds, message.NewPrinter(language.English).Sprintf("%d %s", tokens.Count, tokens.Kind))
		}
	}
	parts := Costs(u)
	if kinds != nil {
		parts = slices.Insert(parts, 0, strings.Join(kinds, ", ")+" tokens")
	}
	line := strings.Join(parts, "; ")
	switch {
	case !u.Partial:
		return line
	case line == "":
		line = "none reported"
	}
	return line + " (" + Partial + ")"
}
