package model

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var (
	// newsPattern matches one call in Belay's continuation: what became of it,
	// a reminder of it, and any answer or output.
	newsPattern = regexp.MustCompile(`(?m)^This .*?(allowed|answered|denied|expired|completed|failed|interrupted).*\n((?:>.*\n)+)(?:(?:The answer|Its output).*\n> (.*))?`)
	// cutShort matches what agents and Belay put for the result of a call that never ran.
	cutShort = regexp.MustCompile(`(?i)abort|cancel|interrupt|reject|no answer yet`)
)

// continues reports whether this is Belay's word that a pause is over.
func (m message) continues() bool {
	return !m.result && strings.Contains(m.text, "Your last turn was paused")
}

// approvesPlan reports whether this also says not to propose a plan again.
func (m message) approvesPlan() bool {
	return m.continues() && strings.Contains(m.text, "Your plan was approved")
}

// resume goes on with a directive's calls, given all that was said since.
func (c conversation) resume(calls []call, since []message) reply {
	var again []call
	var results []string
	for _, call := range calls {
		if result, ok := call.fate(since, len(calls) == 1); ok {
			results = append(results, result)
			continue
		}
		// A real model seldom describes a command in the same words twice.
		if call.arguments["command"] != nil && call.arguments["description"] != nil {
			call.arguments["description"] = "Scripted command, once more"
		}
		again = append(again, call)
	}
	if len(again) > 0 {
		return calling(again...)
	}
	return c.done(results)
}

// fate returns the call's result, unless it has yet to be made. All news is about
// a call that is alone. Parallel calls are told apart by their commands.
func (c call) fate(since []message, alone bool) (result string, ok bool) {
	command, _ := cmp.Or(c.arguments["command"], c.arguments["cmd"]).(string)
	for _, m := range since {
		if m.result && strings.Contains(m.call, c.digest) {
			result, ok = m.text, true
		}
		if !m.continues() {
			continue
		}
		ok = ok && !cutShort.MatchString(result)
		for _, news := range newsPattern.FindAllStringSubmatch(m.text, -1) {
			verdict, reminder, answer := news[1], news[2], news[3]
			if alone || slices.Contains(strings.Split(reminder, "\n"), "> "+command) {
				result, ok = strings.TrimSpace(verdict+" "+answer), verdict != "allowed"
			}
		}
	}
	return result, ok
}
