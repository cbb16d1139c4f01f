package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"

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
	"result":   &contracts.ToolEnded{Call: "c1", Outcome: contracts.ToolCompleted},
	"skip":     &contracts.ToolEnded{Call: "c1", Outcome: contracts.ToolNotExecuted},
	"park":     &contracts.EnvironmentClosing{Reason: contracts.ClosePause},
	"continue": &contracts.RunContinued{Requests: []string{"q1"}},
	"ask":      &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Call: "c1"}},
	"again":    &contracts.RequestRepeated{Request: "q1", Call: "c1", Waiting: contracts.Waiting{Wait: 1}},
	"screen":   &contracts.RequestPending{Ask: contracts.Ask{ID: "q1"}, ExpiresAt: time.Time{}.Add(time.Hour)},
	"overdue":  &contracts.RequestPending{Ask: contracts.Ask{ID: "q1"}, ExpiresAt: time.Time{}.Add(-time.Hour)},
	"answer":   &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestAllowed, By: "ana"},
	"expire":   &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestExpired},
	"blame":    &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestExpired, By: "ana"},
	"drop":     &contracts.RequestDropped{Request: "q1"},
	"stop":     &contracts.StopRequested{Stop: "s1"},
	"settle":   &contracts.StopSettled{Stop: "s1"},
}

// journal has a gap for each word that names no event.
func journal(story string) (events []contracts.Event) {
	var seq, runs uint64
	for word := range strings.FieldsSeq("queue dispatch start " + story) {
		if word == "dispatch" {
			runs++
		}
		if seq++; words[word] != nil {
			events = append(events, contracts.Event{Seq: seq, Run: fmt.Sprint("r", runs), Type: contracts.TypeOf(words[word]), Data: words[word]})
		}
	}
	return events
}

func TestTheAuditPassesSoundJournals(t *testing.T) {
	for _, story := range []string{
		"deliver call ask answer result text stop end settle",
		"deliver return deliver end",
		"ask park pause",
		"ask overdue park pause expire",
		"call ask screen park skip pause answer dispatch start continue call again result end",
		"call ask answer park skip pause dispatch start call again result end",
		"ask park pause dispatch start again park pause dispatch start end",
		"ask park pause answer dispatch start continue drop end",
	} {
		require.Empty(t, audit(journal(story)), story)
	}
}

func TestTheAuditFindsEachBrokenGuarantee(t *testing.T) {
	for story, fault := range map[string]string{
		"gap end":                      "follows event 3",
		"text":                         "run r1 is still open",
		"end end":                      `run r1 in the state "closed"`,
		"end text":                     "run r1 is not under way",
		"call end":                     "leaves call c1",
		"call result result end":       `call c1 of run r1 in the state "closed"`,
		"ask end":                      "leaves request q1 open",
		"ask answer answer end":        `request q1 in the state "closed"`,
		"ask pause":                    "a pause without a teardown",
		"call ask result answer end":   "ran without leave",
		"ask screen screen answer end": "screened twice",
		"ask screen expire end":        "before its deadline",
		"ask overdue answer end":       "past its deadline",
		"ask overdue blame end":        "credits ana",
		"ask park pause dispatch start continue end":                 "q1, which has no outcome",
		"ask park pause dispatch start again end":                    "leaves request q1 open",
		"ask park pause answer drop dispatch start again end":        "q1, which is spent",
		"call ask answer result park pause dispatch start again end": "q1, which is spent",
		"stop end":               "stop s1 is still open",
		"stop end settle settle": `stop s1 in the state "closed"`,
		"deliver deliver end":    `message m1 in the state "closed"`,
	} {
		require.Contains(t, strings.Join(audit(journal(story)), "\n"), fault, story)
	}
}
