package verify_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/verify"
)

// These go on from running.
const (
	idle = "end free1, "
	gone = idle + "+d delete"
)

// from gives running another first event.
func from(first string) string { return strings.Replace(running, "create", first, 1) }

func TestSoundWorkspacesPass(t *testing.T) {
	for _, story := range []string{
		"create queue1 dispatch1, start1, prepare0 setup, deliver1, save1 end@1, save2 free1",
		running + "save1 unsaved save1 end",
		running + "save1 end, queue2 dispatch2 drain1, free1 chore, safe move, startB, prepare1",
		running + lost + "+a leave1, +b queue2 resume dispatch2, startB",
		running + "end, queue2 dispatch2, +s stale idle drain1",
		running + "c1:checkout c1:brief c1:assign, c1:startB, save2, c1:save1, stop hold close1 c1:close2",
		running + task + "save1, c1:prepare0, end@1",
		from("inFolder") + "save2 end free1, queue2 dispatch2, start2, rebase save1",
		running + "end queue2 hold, +a archive, free1 chore, safe move, +b unarchive, +c resume dispatch2, startB",
		running + paused + "+d cancel delete",
		running + idle + "+d doom, delete",
		running + idle + "age",
		running + task + "save1 follow2, c1:prepare0",
	} {
		_, found := judge(story)
		assert.Empty(t, found, story)
	}
}

func TestEachBrokenRuleOfWorkspacesIsCaught(t *testing.T) {
	for guarantee, cases := range []map[string]string{
		0: {
			running + "save2 save1":    "goes back from checkpoint 2 to 1",
			from("fork2") + "save1":    "goes back from checkpoint 2 to 1",
			running + "save2 end@1":    "not the latest",
			running + "save1 rebase":   "lost the files of checkpoint 1",
			from("fork2") + "prepare1": "lost the files of checkpoint 2",
			running + "save2 c1:checkout c1:brief c1:assign, c1:startB, c1:save1": "goes back",
			running + gone + " hold":                 "follows the tombstone",
			running + gone + ", -a":                  "follows the tombstone",
			running + idle + "doom":                  "without a command",
			running + idle + "delete":                "without a command",
			running + idle + "+a archive, unarchive": "without a command",
		},
		1: {
			running + idle + "queue2 dispatch2, startB":        "node n has the workspace",
			running + "c1:task c1:brief c1:assign, c1:startB":  "node n has the workspace",
			running + "end moveGone":                           "before the release of environment 1",
			running + lost + "moveGone":                        "before the release of environment 1",
			running + task + idle + "moveGone":                 "before the release of environment 2",
			running + idle + "chore, safe move moveGone":       "does not have the thread",
			from("inFolder") + idle + "moveGone":               "only node n has",
			running + idle + "save1":                           "no longer in use",
			running + "lose1 unsaved":                          "no longer in use",
			running + idle + "+a archive, +b queue2 dispatch2": "is archived",
			running + "end, +d doom, delete":                   "before the release of environment 1",
			running + idle + "queue2, +d doom, dispatch2":      "is being deleted",
			running + "end, +d delete":                         "before the release of environment 1",
			running + lost + "+d delete":                       "before the release of environment 1",
			running + "end, " + stopping + "free1, +d delete":  "passes a Stop",
		},
		2: {
			running + idle + "queue2, +a archive": "yet to be done",
			running + idle + "queue2 hold, age":   "gives up a queued message",
			running + idle + "-a refuse age":      "refused command",
		},
		3: {
			running + "+a archive":                         "leaves run r1 open",
			running + idle + "queue2 dispatch2, +d delete": "leaves run r2 open",
			running + "end setup":                          "after the end of run r1",
		},
		4: {
			running + paused + "+d delete":  "leaves request q1 open",
			running + paused + "+a archive": "leaves request q1 open",
		},
	} {
		for story, detail := range cases {
			if _, found := judge(story); assert.NotEmpty(t, found, story) {
				assert.Contains(t, found[0].Detail, detail, story)
				assert.Equal(t, guarantee, found[0].Guarantee, story)
			}
		}
	}
}

func TestAJournalMaySkipToItsTombstoneFromAnywhere(t *testing.T) {
	all := commits(running + "stop hold close1, stopped free1 settle, +a queue2 resume dispatch2, start2, deliver2, " +
		"call ask, +b allow, result end free2, +d delete")
	for read := range all {
		j := verify.NewJournal(ref)
		for _, c := range all[:read] {
			j.Add(c)
		}
		assert.Empty(t, j.Add(all[len(all)-1]), read)
		assert.Empty(t, j.Outstanding(), read)
	}
}
