package verify_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These go on from running.
const (
	stopping = "stop hold close1, "
	paused   = "call ask screen, park1, skip paused free1, "
	lost     = "lose1 abandoned hold, "
	task     = "c1:task c1:brief c1:assign, c1:start2, "
)

func TestSoundJournalsPass(t *testing.T) {
	for _, story := range []string{
		"call ask, screen, +a allow, result text end",
		"novel, -a refuse, return1, deliver1 end",
		"queue2, " + stopping + "stopped free1 settle, +a promote2 dispatch2, start2, deliver2",
		"end, queue2 dispatch2, start1 deliver2, stale idle",
		"end, queue2 dispatch2, stale park1 idle",
		stopping + "lose1 abandoned fail, +a recover1",
		paused + "allow dispatch, start2, continue call again result end",
		paused + "allow dispatch, start2, continue drop end",
		"call ask screen, park1 lose1 skip paused, +a allow, +b recover1 dispatch, start2, continue call again result end",
		"ask lapse, -a expire refuse",
		"ask lapse, -a sleep refuse, +b allow",
		"c1:native c1:call end, c1:ask, c1:allow c1:result c1:done, c1:revive c1:text c1:done free1",
		task + "stop hold close1 c1:close2, stopped free1, c1:stopped c1:free2 c1:done settle",
		"c1:task c1:done ready wake",
		"v1 cutOff",
		"dial screen, hangUp, again, end, free1, +a allow",
		"end, probe, free1, +s stop hold cancel idle",
		"dial screen, park1, paused free1, +a allow dispatch, start2, continue end",
		"+a choose2 auto steer2",
		"ask offer, +a always",
		"limited, +a goOn",
		"began, end hold adopt",
		"end free1, queue2 configure dispatch2, start2, lacks remove2 hold",
		"c1:task c1:done, c1:queue2 c1:dispatch2, c1:start2 c1:ask, spare hold close1, stopped free1 settle",
	} {
		_, found := judge(running + story)
		assert.Empty(t, found, story)
	}
}

func TestEachBrokenRuleIsCaught(t *testing.T) {
	for guarantee, cases := range []map[string]string{
		0: {
			"gap text": "follows event 5",
			"text gap": "says that it ends at event 7",
			"create":   "out of place",
			"c9:text":  "never created",
		},
		1: {
			stopping + "stopped settle":                              "before the release of environment 1",
			stopping + "stopped free1 unproven":                      "has no proof",
			stopping + "stopped free1 idle":                          "there was something to stop",
			stopping + "fail":                                        "without a quarantine",
			stopping + "stopped free1 settle settle":                 "a second time",
			stopping + "lose1 abandoned settle":                      "before the release of environment 1",
			"end free1, probe":                                       "no environment in use",
			"park1 probe":                                            "no environment in use",
			"park1 began":                                            "not in use",
			"hold limited, stop close1":                              "to go on after a usage limit",
			"stop hold":                                              "starts no teardown",
			"stop close1":                                            "does not hold the queue",
			"lose1 abandoned":                                        "does not hold the queue",
			"queue2, " + stopping + "promote2":                       "passes a Stop",
			"queue2, " + stopping + "steer2":                         "passes a Stop",
			"queue2, " + stopping + "stopped, +a resume dispatch2":   "passes a Stop",
			"queue2, " + stopping + "stopped free1 settle dispatch2": "past the hold",
			"queue2 hold steer2":                                     "past the hold",
			"hold, barge2":                                           "no user sent it",
			"hold, +a system2 resume":                                "no user sent it",
			"hold, resume":                                           "without a command",
			lost + "+a queue2 resume dispatch2":                      "passes the quarantine",
			lost + "recover1":                                        "without a command",
			"queue2 park1 steer2":                                    "during its teardown",
			"lose1 text":                                             "no longer in use",
			"end free1, queue2 dispatch2, start1":                    "stale epoch 1",
			"end free1, queue2 dispatch2, start2, free1":             "stale epoch 1",
			"end free1, c1:native":                                   "stale epoch",
			"end, queue2 dispatch2, start2":                          "before the release of environment 1",
			"close1":                                                 "no Stop covers",
			"stopped":                                                "no Stop covers",
			"end, queue2 dispatch2, stop-r1":                         "hits the later run r2",
			"end, queue2 dispatch2, stale hold idle":                 "a Stop for an earlier run",
			"end, queue2 dispatch2, stale idle hold":                 "a Stop for an earlier run",
			"stale idle":                                             "no later one exists",
			stopping + "c1:task":                                     "after its parent was stopped",
			task + "spare hold close1":                               "no run of a person's",
			"c1:task c1:brief c1:assign, " + stopping + "c1:start2":  "passes a Stop",
			"end free1, queue2 dispatch2, stop hold settle":          "before the end of run r2",
			task + "c2:subtask c2:dispatch, c2:start3, stop hold close1 c1:close2 c2:close3, " +
				"stopped free1 c1:stopped c1:free2 settle": "before the release of environment 3",
		},
		2: {
			"end, goOn":                  "does not wait for",
			"limited, +a goOn goOnAgain": "does not wait for",
			"limited, goOn":              "before the usage limit has ended",
			"limited, queue2 dispatch2":  "waits out a usage limit",
			strings.Repeat("limited hold dispatch, ", 5) + "limited": "6 usage limits in a row",
			"end configure":                              "was not started with",
			"queue2 lacks remove2 hold":                  "no command removed",
			"deliver1":                                   "already delivered",
			"queue1":                                     "repeats",
			"end, dispatch1":                             "already delivered",
			"end, return1":                               "after the end of run r1",
			"steer2":                                     "never queued",
			"queue2 deliver2":                            "not for it",
			"start1":                                     "a second time",
			"queue2, remove2":                            "no command removed",
			"queue2, +s stop hold close1 remove2":        "to a Stop",
			"+m2=m2":                                     "accepted, and never queued",
			"end, queue2 dispatch2, start1, end":         "told nothing",
			"queue2, -a promote2 refuse":                 "refused command",
			"-a refuse hold":                             "refused command",
			"ask lapse, -a expire queue2 refuse":         "refused command",
			"c1:task c1:done c1:fetch ready wake":        "has none waiting",
			"c1:task c1:done c1:revive c1:done":          "overwrites the waiting result",
			task + "c2:subtask c2:done c1:ready c1:wake": "another's task",
		},
		3: {
			"cutOff":                              "calls a turn completed",
			"end free1 usage":                     "after the end of run r1",
			"end, end":                            "after the end of run r1",
			"end, text":                           "after the end of run r1",
			"queue2 dispatch2":                    "before the end of run r1",
			"end queue2 dispatch2 text":           "before the start of run r2",
			"free1":                               "leaves run r1 open",
			"paused":                              "without a teardown",
			"call work, park1 lose1 doubt paused": "a call was at work",
			"call ask allow, park1 lose1 doubt paused": "a call was at work",
			"call end":                  "without a result",
			"call result result":        "already has the result completed",
			"call result, skip":         "already has the result completed",
			"call result call":          "a second time",
			"result":                    "never started",
			"call ask result":           "ran without leave",
			"c1:native end free1":       "leaves child c1 at work",
			"c1:native c1:done c1:text": "after the child's end",
			"c1:native c1:done c1:done": "not at work",
			"c1:native c1:call c1:done": "without a result",
			task + "c1:done":            "leaves run r2 open",
		},
		4: {
			"ask end":                                   "leaves request q1 open",
			"+a sneak2 auto":                            "no sender has chosen",
			"ask screen, +a always":                     "did not offer",
			"end, probe, " + stopping:                   "leaves request q1 open",
			"dial allow, again":                         "already settled",
			"ask ask":                                   "uses the id q1 again",
			"ask allow, cancel":                         "already settled as allowed",
			"allow":                                     "never raised",
			"ask screen screen":                         "screened twice",
			"ask screen expire":                         "before its deadline",
			"ask lapse sleep expire":                    "before its deadline",
			"ask lapse allow":                           "past its deadline",
			"ask lapse blame":                           "credits",
			"ask, " + stopping:                          "leaves request q1 open",
			"c1:native c1:ask c1:done":                  "leaves request q1 open",
			"c1:native c1:ask end, " + stopping:         "leaves request q1 open",
			paused + "stop hold unproven":               "leaves request q1 open",
			paused + "dispatch, start2, continue":       "has no outcome",
			paused + "allow drop dispatch start2 again": "is spent",
		},
		5: {
			"+a, -a refuse":   "already accepted",
			"-a refuse, +a":   "already refused",
			stopping + "stop": "repeats",
		},
	} {
		for story, detail := range cases {
			if _, found := judge(running + story); assert.NotEmpty(t, found, story) {
				assert.Contains(t, found[0].Detail, detail, story)
				assert.Equal(t, guarantee, found[0].Guarantee, story)
			}
		}
	}
}

func TestOutstandingIsWhatShouldMoveByItself(t *testing.T) {
	for story, want := range map[string][]string{
		"end":                     nil,
		"end queue2 hold":         nil,
		paused + "queue2":         nil,
		lost + "+a queue2 resume": nil,
		"dial screen, park1, paused free1 queue2":                                 nil,
		"dial screen, end queue2":                                                 {"the head of the queue has not started"},
		paused + "hold allow dispatch, start2, limited, +a goOn2":                 nil,
		paused + "hold allow dispatch, start2, limited, +a goOn2 queue2 promote2": {"the head of the queue has not started"},
		"end queue2":                   {"the head of the queue has not started"},
		"end queue2 dispatch2":         {"run r2 waits for a node"},
		"ask":                          {"run r1 is in progress", "request q1 has not been screened"},
		"c1:native end":                {"c1: the subagent is at work"},
		"end, " + stopping + "system2": {`Stop "s" has not settled`, "environment 1 is being torn down"},
	} {
		j, found := judge(running + story)
		require.Empty(t, found, story)
		assert.Equal(t, want, j.Outstanding(), story)
	}
}
