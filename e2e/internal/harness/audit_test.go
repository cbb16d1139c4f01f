package harness

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

var words = map[string]contracts.Payload{
	"queue":    &contracts.MessageQueued{Message: contracts.Message{ID: "m1"}},
	"deliver":  &contracts.MessageDelivered{Message: contracts.Message{ID: "m1"}},
	"return":   &contracts.MessageReturned{Message: contracts.Message{ID: "m1"}},
	"dispatch": &contracts.RunDispatched{},
	"start":    &contracts.RunStarted{},
	"end":      &contracts.RunEnded{Outcome: contracts.RunCompleted},
	"pause":    &contracts.RunEnded{Outcome: contracts.RunPaused},
	"text":     &contracts.AgentText{},
	"call":     &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "c1"}},
	"result":   &contracts.ToolEnded{Call: "c1"},
	"ask":      &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1"}},
	"answer":   &contracts.RequestSettled{Request: "q1"},
	"stop":     &contracts.StopRequested{Stop: "s1"},
	"settle":   &contracts.StopSettled{Stop: "s1"},
}

// journal has a gap for each word that names no event.
func journal(story string) (events []contracts.Event) {
	var seq uint64
	for word := range strings.FieldsSeq("queue dispatch start " + story) {
		if seq++; words[word] != nil {
			events = append(events, contracts.Event{Seq: seq, Run: "r1", Type: contracts.TypeOf(words[word]), Data: words[word]})
		}
	}
	return events
}

func TestTheAuditPassesSoundJournals(t *testing.T) {
	for _, story := range []string{
		"deliver call ask answer result text stop end settle",
		"deliver return deliver end",
		"ask pause",
		"ask pause answer",
	} {
		require.Empty(t, audit(journal(story)), story)
	}
}

func TestTheAuditFindsEachBrokenGuarantee(t *testing.T) {
	for story, fault := range map[string]string{
		"gap end":                "follows event 3",
		"text":                   "run r1 is still open",
		"end end":                `run r1 in the state "closed"`,
		"end text":               "run r1 is not under way",
		"call end":               "leaves call c1",
		"call result result end": `call c1 of run r1 in the state "closed"`,
		"ask end":                "leaves request q1 open",
		"ask answer answer end":  `request q1 in the state "closed"`,
		"stop end":               "stop s1 is still open",
		"stop end settle settle": `stop s1 in the state "closed"`,
		"deliver deliver end":    `message m1 in the state "closed"`,
	} {
		require.Contains(t, strings.Join(audit(journal(story)), "\n"), fault, story)
	}
}
