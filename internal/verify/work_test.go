package verify_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// These go on from running.
const (
	failed   = "unsaved end free1, "
	omitting = "omit1 end free1, "
	// changed has had a run that ended at checkpoint 1, and is at checkpoint 2.
	changed = "save1 end, save2 free1, "
)

func TestWorkThatIsKeptOrDiscardedPasses(t *testing.T) {
	for _, story := range []string{
		running + idle + "+a archive chore, save1 safe move",
		running + idle + "+a archive chore, unsaved unsafe, +b chore, save1 safe move",
		running + idle + "queue2 dispatch2 chore, moveGone",
		running + idle + "+a chore, +b queue2 dispatch2, start2",
		running + idle + "+a chore, hold restored",
		running + omitting + "+a discard archive chore, unsafe moveLost",
		running + failed + "+a discard, age",
		running + failed + "+d delete",
		running + "upOld " + idle + "+a chore, safe, moveGone",
		running + lost + "+a recover1, moveGone",
		from("inFolder") + failed + "+a archive, age",
		running + idle + "v1 +a archive move",
		running + failed + "v1 +a archive, v1 age",
		running + changed + "+a back, rewound, +b undo",
		running + changed + "+a back, +b queue2, unsaved stuck hold",
	} {
		_, found := judge(story)
		assert.Empty(t, found, story)
	}
}

func TestEachBrokenRuleOfTheSixthGuaranteeIsCaught(t *testing.T) {
	for story, detail := range map[string]string{
		idle + "+a archive move":                         "does not come with the end of a save",
		idle + "+a archive chore, safe, move":            "does not come with the end of a save",
		idle + "+a archive chore, unsafe move":           "does not come with the end of a save",
		failed + "+a discard archive moveLost":           "does not come with the end of a save",
		idle + "+a archive chore, unsaved unsafe move":   "no one has discarded",
		omitting + "moveGone":                            "no one has discarded",
		"upOld " + idle + "moveGone":                     "no one has discarded",
		"up, " + lost + "+a recover1, moveGone":          "no one has discarded",
		failed + "+a archive":                            "passes over unsaved work",
		omitting + "age":                                 "passes over unsaved work",
		failed + "+a discard archive chore, unsafe move": "does not name the work",
		failed + "discard":                               "without a command",
		failed + "+a chore, safe":                        "no checkpoint shows that",
		idle + "safe":                                    "not pending",
		idle + "+a chore, hold restored, safe":           "not pending",
		"+a chore":                                       "not for a folder at rest",
		idle + "moveGone, +a chore":                      "not for a folder at rest",
		changed + "back":                                 "without a command",
		changed + "+a back, +b back":                     "comes during rewind w1",
		changed + "+a back, stuck, +b back":              "uses the id w1 again",
		changed + "+a back, +b queue2 dispatch2":         "comes during rewind w1",
		changed + "+a queue2 dispatch2, +b back":         "before the end of run r2",
		changed + "+a back, +b archive":                  "leaves rewind w1 pending",
		changed + "+a undo":                              "never at",
		"save2 end, +a back":                             "never at",
		changed + "rewound":                              "not pending",
		changed + "+a back, stuck stuck":                 "not pending",
		changed + "+a back, astray":                      "leads elsewhere",
		changed + "+a back, rewound@2":                   "goes back from checkpoint 2 to 2",
		"save1 end, +a back, rewound":                    "under an agent",

		failed + "+a discard, +b queue2 dispatch2, start2, deliver2, end free2, moveGone": "no one has discarded",
	} {
		if _, found := judge(running + story); assert.NotEmpty(t, found, story) {
			assert.Contains(t, found[0].Detail, detail, story)
			assert.Equal(t, 6, found[0].Guarantee, story)
		}
	}
}

func TestAChoreIsOutstandingUntilItEnds(t *testing.T) {
	for story, outstanding := range map[string][]string{
		"+a chore":         {"a save waits for node n"},
		"+a chore, safe":   nil,
		"+a back":          {"rewind w1 has not ended"},
		"+a back, rewound": nil,
	} {
		j, _ := judge(running + changed + story)
		assert.Equal(t, outstanding, j.Outstanding(), story)
	}
}
