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

		"start":    &contracts.RunStarted{},
		"end":      &contracts.RunEnded{},
		"unsaved":  &contracts.RunEnded{Changes: &contracts.Changes{Unsaved: "the disk is full"}},
		"again":    &contracts.MessageDelivered{Message: contracts.Message{Text: "m2"}},
		"rewind":   &contracts.ThreadRewound{RewindPoint: contracts.RewindPoint{To: "r1"}},
		"fork":     &contracts.ThreadCreated{Fork: &contracts.ForkPoint{Run: "r1"}},
		"delete":   &contracts.ThreadDeleted{},
		"redact":   &contracts.RedactionRequested{Redaction: contracts.Redaction{Events: []contracts.EventRange{{First: 1, Last: 1}}}},
		"redacted": &contracts.ThreadRedacted{},
		"lost":     &contracts.AgentNotice{},

		"once":       &contracts.ScheduleAdded{Scheduled: contracts.Scheduled{ID: "s", NextAt: time.Unix(1, 0)}},
		"often":      &contracts.ScheduleAdded{Scheduled: contracts.Scheduled{ID: "s", NextAt: time.Unix(1, 0), Timing: contracts.Timing{Cron: "@every 3s"}}},
		"fire":       &contracts.ScheduleFired{Schedule: "s", Message: "f", Next: time.Unix(4, 0)},
		"pass":       &contracts.ScheduleFired{Schedule: "s", Next: time.Unix(60, 0)},
		"queue":      &contracts.MessageQueued{Message: contracts.Message{ID: "f", Origin: contracts.OriginSchedule}},
		"unschedule": &contracts.ScheduleRemoved{Schedule: "s"},

		"native":  &contracts.ChildCreated{Kind: contracts.ChildNative, Setup: contracts.Setup{Title: "n"}},
		"done":    &contracts.ChildEnded{Outcome: contracts.ChildCompleted},
		"release": &contracts.EnvironmentReleased{},
	}
	storyFacts = map[string]evidence.Fact{
		"lives":   {Kind: evidence.Alive},
		"reads":   {Kind: evidence.Received, Text: "m1"},
		"goes-on": {Kind: evidence.Continued},
		"runs":    {Kind: evidence.Ran, Text: "deploy", Call: "x"},

		"writes":   {Kind: evidence.Wrote, Text: "m1", Files: []string{"m1"}},
		"rereads":  {Kind: evidence.Received, Text: "m2"},
		"finds":    {Kind: evidence.Saw, Text: "m2", Files: []string{"m1"}},
		"misses":   {Kind: evidence.Saw, Text: "m2"},
		"spawns":   {Kind: evidence.Spawned, Text: "n"},
		"finishes": {Kind: evidence.Finished, Text: "n"},
	}
)

// The first of these runs writes a file. The others look for it.
const (
	writing = " start deliver a:reads a:writes end "
	finding = " start again a:rereads a:finds end "
	missing = " start again a:rereads a:misses end "
)

// tell makes a history of a story. A bare word is an event, and a:word is a fact
// of the environment a. Receipts are numbered: 1:stored and 1:seen are the same.
// What comes before a fork is its source's. The journal later lacks the commit before
// x:gone, and has other bytes for that before x:changed.
func tell(story string) *history {
	h, runs := histories{}.of("t"), 0
	for i, word := range strings.Fields(story) {
		moment := time.Unix(int64(i), 0)
		switch who, what, _ := strings.Cut(word, ":"); what {
		case "":
			e := contracts.Event{Time: moment, Data: storyEvents[word]}
			if word == "fork" {
				source := h
				h, runs = histories{}.of("fork"), 0
				h.source = source
			}
			if word == "start" {
				runs++
			}
			if e.Seq = uint64(len(h.events) + 1); runs > 0 {
				e.Run = fmt.Sprint("r", runs)
			}
			c := commit{Commit: contracts.Commit{Seq: e.Seq, Events: []contracts.Event{e}}, sequence: e.Seq}
			h.add(c)
			h.stored[c.sequence] = c
		case "gone":
			delete(h.stored, uint64(len(h.events)))
		case "changed":
			h.stored[uint64(len(h.events))] = commit{body: []byte("other")}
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
		"ask x:gone delete",
		"ask x:gone redact redacted",
		writing + finding,
		writing + "fork" + finding,
		"start end" + writing + "fork" + missing,
		"start end" + writing + "rewind" + missing,
		"start deliver a:reads a:writes unsaved fork" + missing,
		"once fire queue",
		"once delete",
		"often fire queue unschedule",
		"a:spawns native a:finishes done release",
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

		"ask x:gone":                     "is gone",
		"delete x:gone":                  "is gone",
		"ask ask x:gone redact redacted": "is gone",
		"ask redact":                     "a redaction never ended",
		"ask x:changed":                  "has changed",
		"lost":                           "says that it lost events",

		writing + missing:            "lacks the files [m1]",
		writing + "fork" + missing:   "lacks the files [m1]",
		writing + "rewind" + missing: "lacks the files [m1]",

		"start end" + writing + "fork" + finding:   "has the files [m1]",
		"start end" + writing + "rewind" + finding: "has the files [m1]",

		"once":                  "did not fire",
		"once fire queue fire":  "was not due",
		"often fire queue fire": "was not due",
		"once unschedule fire":  "was not due",
		"often pass":            "is next due",
		"once pass":             "skipped its only firing",
		"once fire":             "never queued",
		"once fire queue queue": "more often than its schedule fired",

		"native":               "stands for no subagent",
		"a:spawns native":      "never ended",
		"a:spawns native done": "never finished",

		"a:spawns native a:finishes release done": "outlived its process",
	} {
		assert.Contains(t, fmt.Sprint(judge(tell(story))), text, story)
	}
}
