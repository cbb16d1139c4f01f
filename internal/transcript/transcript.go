// Package transcript retells a conversation to an agent that has no session with it.
package transcript

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

const (
	// Output is how many bytes of a call's output a transcript quotes.
	Output = 2 << 10

	mostBytes = 200 << 10
	// recentBytes at the end are the last to be cut: they are what the agent goes on from.
	recentBytes = mostBytes / 4
	// longestEntry lets the first message and the last entry fit together.
	longestEntry = mostBytes/2 - 2*framing
	// framing is about what an entry takes besides its text.
	framing = 32
)

// The speakers. Stored transcripts have these words.
const (
	user    = "user"
	answer  = "answer to your request"
	denial  = "denial of your request"
	agent   = "you"
	call    = "tool call"
	results = "results of your tasks"
	note    = "note"
)

// Transcript is stored as JSON for a fork, whose own conversation goes on from it.
type Transcript struct {
	Entries []entry `json:"entries"`
	// Partial is set if anything is left out.
	Partial bool `json:"partial,omitempty"`
	// added is the size of the entries that have come since the last trim.
	added int
}

type entry struct {
	Speaker string `json:"speaker"`
	// Text has a call's title and outcome on its first line, and then its output.
	Text string `json:"text"`
	// message and run are set for the entry of a message.
	message, run string
}

func (e entry) size() int { return framing + len(e.Text) }

func (e entry) fromPeople() bool {
	return e.Speaker == user || e.Speaker == answer || e.Speaker == denial
}

// add trims only once a whole transcript's worth has come, which keeps its cost linear.
func (t *Transcript) add(e entry) {
	t.Entries = append(t.Entries, e)
	t.added += e.size()
	if t.added > mostBytes {
		t.trim()
	}
}

// trim gives up what is worth least, the oldest first, until the rest fits. The first
// message is the task, and always stays.
func (t *Transcript) trim() {
	t.added = 0
	excess, recent := -mostBytes, len(t.Entries)-1
	for i, e := range slices.Backward(t.Entries) {
		excess += e.size()
		if mostBytes+excess <= recentBytes {
			recent = i
		}
	}
	if excess <= 0 {
		return
	}
	task := slices.IndexFunc(t.Entries, func(e entry) bool { return e.Speaker == user })
	// shorten drops the entries whose text it empties.
	shorten := func(before int, shorter func(i int, e entry) string) {
		for i := 0; i < before && excess > 0; i++ {
			if e := &t.Entries[i]; e.Text != "" {
				text := shorter(i, *e)
				excess -= len(e.Text) - len(text)
				if text == "" {
					excess -= framing
				}
				e.Text = text
			}
		}
	}
	drop := func(before int, match func(entry) bool) {
		shorten(before, func(i int, e entry) string {
			if i != task && match(e) {
				return ""
			}
			return e.Text
		})
	}
	shorten(recent, func(_ int, e entry) string { return withoutOutput(e) })
	drop(recent, func(e entry) bool { return e.Speaker == call })
	drop(recent, func(e entry) bool { return !e.fromPeople() })
	shorten(len(t.Entries), func(_ int, e entry) string { return withoutMiddle(e.Text, longestEntry) })
	drop(len(t.Entries)-1, func(entry) bool { return true })
	t.Entries, t.Partial = slices.DeleteFunc(t.Entries, func(e entry) bool { return e.Text == "" }), true
}

func withoutOutput(e entry) string {
	if title, _, found := strings.Cut(e.Text, "\n"); found && e.Speaker == call {
		return strings.Clone(title)
	}
	return e.Text
}

func withoutMiddle(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return contracts.Abridge(text, size/2) + strings.ToValidUTF8(text[len(text)-size/2:], "")
}

// String is empty if there is nothing to tell.
func (t *Transcript) String() string {
	if len(t.Entries) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("You are continuing a conversation that you have no memory of. " +
		"This record of it is for context only: do not act on it again.\n")
	if t.Partial {
		out.WriteString("It is long, so some older parts are left out.\n")
	}
	for _, e := range t.Entries {
		fmt.Fprintf(&out, "\n%s:\n%s\n", e.Speaker, Quote(e.Text))
	}
	out.WriteString("\nThe record ends here. The new message follows.\n")
	return out.String()
}

// Quote marks each line, so that no quoted text can pass for Belay's or the user's words.
func Quote(text string) string {
	return "> " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n> ")
}
