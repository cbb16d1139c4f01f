//go:build linux

package chaos

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

var (
	storyMessage = contracts.Message{Text: "m1"}
	storyEvents  = map[string]contracts.Payload{
		"deliver":  &contracts.MessageDelivered{Message: storyMessage},
		"return":   &contracts.MessageReturned{Message: storyMessage},
		"doubt":    &contracts.RunEnded{Error: "The agent may not have read its last message"},
		"continue": &contracts.RunContinued{},
		"ask":      &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Action: contracts.Action{Command: "deploy"}}},
		"allow":    &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestAllowed},
		"deny":     &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestDenied},
		"complete": &contracts.ToolEnded{Call: "x", Outcome: contracts.ToolCompleted},
		"skip":     &contracts.ToolEnded{Call: "x", Outcome: contracts.ToolNotExecuted},
		"stop":     &contracts.StopRequested{Stop: "s1"},
		"stopped":  &contracts.StopSettled{Stop: "s1", Outcome: contracts.StopStopped},
		"failed":   &contracts.StopSettled{Stop: "s1", Outcome: contracts.StopFailed},
	}
	storyFacts = map[string]evidence.Fact{
		"lives":   {Kind: evidence.Alive},
		"reads":   {Kind: evidence.Received, Text: "m1"},
		"goes-on": {Kind: evidence.Continued},
		"runs":    {Kind: evidence.Ran, Text: "deploy", Call: "x"},
	}
)

// tell makes a history of a story. A bare word is an event, and a:word is a fact
// of the environment a. Receipts are numbered: 1:stored and 1:seen are the same.
func tell(story string) *history {
	h := histories{}.of("t")
	for i, word := range strings.Fields(story) {
		moment := time.Unix(int64(i), 0)
		switch who, what, _ := strings.Cut(word, ":"); what {
		case "":
			h.events = append(h.events, contracts.Event{Time: moment, Data: storyEvents[word]})
		case "stored":
			h.receipts["k1"] = append(h.receipts["k1"], contracts.Receipt{Run: who})
		case "seen":
			h.decisions = append(h.decisions, decision{command: &contracts.Stop{Header: contracts.Header{ID: "k1"}}, receipt: contracts.Receipt{Run: who}})
		default:
			fact := storyFacts[what]
			fact.ID, fact.Task, fact.Time = who, who == "task", moment
			h.facts = append(h.facts, fact)
		}
	}
	return h
}

func TestTheJudgePassesSoundHistories(t *testing.T) {
	for _, story := range []string{
		"1:stored 1:seen 1:seen",
		"deliver return deliver a:reads",
		"deliver doubt",
		"continue a:goes-on",
		"ask allow a:runs complete",
		"a:lives stop a:lives stopped b:lives",
		"a:lives stop failed a:lives",
		"a:lives task:lives a:lives",
	} {
		assert.Empty(t, judge(tell(story)), story)
	}
}

func TestTheJudgeFindsEachViolation(t *testing.T) {
	for story, text := range map[string]string{
		"1:seen":                             "but the journal has []",
		"1:stored 1:seen 2:seen":             "a user got the receipt",
		"1:stored 1:stored 1:seen":           "a user got the receipt",
		"a:reads":                            "more often than it was delivered",
		"deliver a:reads a:reads":            "more often than it was delivered",
		"deliver a:reads return":             "more often than it was delivered",
		"deliver":                            "no agent received",
		"a:goes-on":                          "continued more often",
		"ask deny a:runs":                    "more often than it was allowed",
		"ask allow a:runs a:runs":            "more often than it was allowed",
		"ask allow a:runs skip":              "its result is not_executed",
		"ask allow complete":                 "never ran",
		"stop":                               "never settled",
		"a:lives stop stopped a:lives":       "outlived Stop s1",
		"stop task:lives stopped task:lives": "outlived Stop s1",
		"a:lives b:lives a:lives":            "are of one thread",
	} {
		assert.Contains(t, fmt.Sprint(judge(tell(story))), text, story)
	}
}
