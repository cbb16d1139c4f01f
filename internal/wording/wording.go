// Package wording has the words that the CLI and the console share. What it returns can
// hold an agent's text, which the caller has to escape.
package wording

import (
	"cmp"
	"fmt"
	"strings"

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
	if t.Offer != nil {
		s.Model, s.Effort = cmp.Or(s.Model, t.Offer.Model), cmp.Or(s.Effort, t.Offer.Effort)
	}
	return s
}

// Settings lists those that are set.
func Settings(s contracts.Settings) string {
	c := contracts.Choice{Agent: s.Agent, Model: s.Model, Effort: s.Effort}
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
	for _, part := range [][2]string{{"agent ", c.Agent}, {"model ", c.Model}, {"effort ", c.Effort}} {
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

// Session says what a change of session means for the conversation.
func Session(s *contracts.SessionChanged) string {
	switch {
	case s.Cleared:
		return "the conversation starts afresh: the agent has forgotten what came before"
	case s.Session == "":
		return "the agent has no session that it could restore"
	}
	return "the agent goes on in another session"
}

// Events names the first few of a redaction's events.
func Events(ranges []contracts.EventRange) string {
	const named = 8
	var words []string
	for _, r := range ranges[:min(len(ranges), named)] {
		if words = append(words, fmt.Sprint(r.First)); r.Last > r.First {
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
