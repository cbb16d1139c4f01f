package thread_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// race plays every interleaving of the lanes, each of which keeps its own order,
// and checks the family and the story of each.
func race(t *testing.T, given string, lanes []string, check func(d *driver, story string)) {
	t.Helper()
	var story string
	defer func() {
		if t.Failed() {
			t.Log(story)
		}
	}()
	count := 0
	for untried := [][]int{nil}; len(untried) > 0; count++ {
		choices := untried[len(untried)-1]
		untried = untried[:len(untried)-1]
		d := newDriver(t)
		d.hurried, story = true, ""
		d.given(given)
		var left [][]string
		for _, lane := range lanes {
			left = append(left, strings.Split(lane, "; "))
		}
		for i := 0; len(d.open(left)) > 0; i++ {
			open := d.open(left)
			if i == len(choices) {
				for _, other := range open[1:] {
					untried = append(untried, append(slices.Clone(choices), other))
				}
				choices = append(choices, open[0])
			}
			lane := &left[choices[i]]
			story += "\n" + (*lane)[0] + " -> "
			story += d.do((*lane)[0])
			*lane = (*lane)[1:]
		}
		check(d, story)
	}
	require.Greater(t, count, 1)
	t.Logf("%d orders", count)
}

// open lists the lanes whose next step a sound node or client could take now.
func (d *driver) open(lanes [][]string) (open []int) {
	for i, lane := range lanes {
		if len(lane) == 0 {
			continue
		}
		step := d.address(lane[0])
		switch orders := d.family.Orders(d.child); {
		case d.audit.members[d.child] == nil:
		case step == "report released" && !orders.Teardown:
		case strings.HasPrefix(step, "chore") && orders.Chore == nil:
		case step == "claim" && (orders.Run == "" || orders.Claimed):
		default:
			open = append(open, i)
		}
	}
	return open
}

func TestAStopRacesAPersonsRunOnASubagent(t *testing.T) {
	race(t, "subagent; c1: send m2", []string{
		"report call k1 sub=a, question k1 sub=a; report released",
		"c1: claim; c1: report ready; c1: report call k2, question k2",
		"stop s1",
	}, func(d *driver, story string) {
		// A question that came after the Stop was never put to anyone.
		if beforeStop, _, _ := strings.Cut(story, "stop s1"); strings.Contains(beforeStop, "question k1") {
			require.Contains(t, story, "c1: tool.ended k1 interrupted")
		}
		require.Contains(t, story, "stop.settled s1 stopped")
		require.Regexp(t, `^q\d raised from c1$`, d.do("requests"))
		require.Equal(t, "waiting r2", d.do("c1: status"))
	})
}

func TestAStopRacesTheAnswerToABackgroundSubagent(t *testing.T) {
	race(t, "subagent", []string{
		"report finished",
		"report call k1 sub=a, ask k1 sub=a; screen q1; answer q1 allow",
		"stop s1; report released",
	}, func(d *driver, story string) {
		require.Contains(t, story, "c1: child.ended stopped")
		require.Contains(t, story, "stop.settled s1 stopped")
		d.audit.atRest()
		require.Contains(t, d.do("send m2"), "run.dispatched r2")
	})
}

func TestASubagentsEndRacesThatOfItsRequest(t *testing.T) {
	for _, end := range []string{"report withdraw", "report result k1 sub=a", "answer q1 allow", "report text sub=a"} {
		race(t, "subagent; report call k1 sub=a, ask k1 sub=a", []string{
			"report subagent completed sub=a", "screen q1; " + end, "report finished",
		}, func(d *driver, _ string) {
			require.Equal(t, "nothing", d.do("requests"))
			require.Equal(t, "c1 idle completed", d.do("children"))
		})
	}
}

func TestARequestRacesTheNewsOfWhoAsks(t *testing.T) {
	race(t, "running", []string{
		"report subagent sub=a", "report subagent sub=b parent=a", "report ask k1 sub=b; screen q1", "report finished",
	}, func(d *driver, _ string) {
		require.Regexp(t, `^q1 pending from c\d$`, d.do("requests"))
		require.Len(t, d.view().Children, 2)
		d.given("answer q1 allow")
		require.Contains(t, d.do("orders"), "reply 1 allowed")
	})
}

func TestAStopRacesThreeGenerationsAndALateSibling(t *testing.T) {
	race(t, "nested tasks", []string{
		"report start_task; report released",
		"c1: report released",
		"c2: report finished; c2: report released",
		"c3: claim r4; c3: report ready; c3: report released",
		"stop s1",
	}, func(d *driver, story string) {
		require.Contains(t, story, "stop.settled s1 stopped")
		d.audit.atRest()
		require.Equal(t, "nothing", d.do("repeat"))
		require.Equal(t, "nothing", d.do("c3: claim r4"))
		require.Equal(t, "queue.resumed", d.do("resume"))
		require.Equal(t, "nothing", d.do("effects"))
	})
}

func TestAStopRacesTheLossOfAnEnvironment(t *testing.T) {
	race(t, "nested tasks; report message_task c1; c1: send m2 steer origin=system", []string{
		"report released", "c1: report released", "c2: report unproven", "stop s1",
	}, func(d *driver, story string) {
		require.Contains(t, story, "stop.settled s1 failed")
		d.audit.atRest()
		d.given("recover; resume")
		require.Equal(t, "nothing", d.do("effects"))
	})
}

func TestResultsRaceEachOtherAndTheParent(t *testing.T) {
	finishing := []string{"c1: report finished", "c2: report finished", "c3: report finished"}
	t.Run("asleep", func(t *testing.T) {
		race(t, "three tasks; report finished", append(finishing, "claim; report finished"), func(d *driver, story string) {
			require.Equal(t, 1, strings.Count(story, "message.delivered"))
			d.audit.atRest()
		})
	})
	t.Run("waiting", func(t *testing.T) {
		race(t, "three tasks", append(finishing, "report wait_task c2; report finished; claim"), func(d *driver, _ string) {
			d.heal()
			d.audit.atRest()
			require.False(t, slices.ContainsFunc(d.events, func(e contracts.Event) bool { return e.Type == "result.discarded" }))
		})
	})
	t.Run("stopped", func(t *testing.T) {
		race(t, "three tasks", append(finishing, "report finished; claim", "stop s1"), func(d *driver, story string) {
			_, afterStop, _ := strings.Cut(story, "stop.requested")
			require.NotContains(t, afterStop, "message.delivered")
			d.heal()
			require.Equal(t, "queue.resumed", d.do("resume"))
			require.True(t, d.decide(thread.Tick{}).Empty())
			d.audit.atRest()
		})
	})
}

func TestAnArchiveRacesASaveAndTheLastCheckpoint(t *testing.T) {
	race(t, "saved", []string{"archive", "save", "report unsaved, released", "chore; chore failed; chore failed"}, func(d *driver, story string) {
		// Only a save that was asked for after the failure can show the folder to be safe.
		_, sinceFailure, _ := strings.Cut(story, "checkpoint.failed")
		before, _, moved := strings.Cut(sinceFailure, "thread.moved")
		require.False(t, moved && !strings.Contains(before, "save.requested"))
		d.heal()
		d.do("save")
		d.heal()
		d.do("archive")
		d.heal()
		require.Equal(t, "nothing", d.do("folders"))
	})
}

func TestADrainRacesItsSaveAndTheDeathOfTheNode(t *testing.T) {
	race(t, "cold", []string{"send m2", "drain n1; drain gone=n1", "chore 2", "claim"}, func(_ *driver, story string) {
		_, sinceDrain, _ := strings.Cut(story, "drain n1")
		require.NotContains(t, sinceDrain, "run.started r2 m2 n1")
		require.Contains(t, []int{0, 1}, strings.Count(story, "save.requested"))
		require.NotEqual(t, strings.Contains(story, "run.started"), strings.Contains(story, "thread.moved"))
	})
}

func TestARewindRacesAMessageASaveAndAStop(t *testing.T) {
	race(t, "two runs; rewind r1", []string{"send m3", "save", "stop s1", "report released", "chore; chore"}, func(d *driver, story string) {
		before, _, _ := strings.Cut(story, "thread.rewound")
		require.NotContains(t, before, "run.dispatched")
		d.heal()
		d.resumeAll()
		require.Regexp(t, `, r[34] k1 \[m1; m3\]$`, d.do("forks"))
		require.Equal(t, "n1", d.do("folders"))
	})
}
