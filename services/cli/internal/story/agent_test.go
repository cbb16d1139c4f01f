package story

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

func tellAll(teller *Teller, story ...contracts.Payload) {
	for _, data := range story {
		teller.Tell(contracts.Event{Type: contracts.TypeOf(data), Data: data})
	}
}

func untimed(text string) string {
	return regexp.MustCompile(`(?m)^[\d:]+ +`).ReplaceAllString(text, "")
}

// retried has two messages, of which the second breaks off and is begun again.
var retried = []contracts.Payload{
	&contracts.AgentText{Text: "I ran the tests."},
	&contracts.AgentText{Text: "## Res", Begins: true},
	&contracts.AgentText{Text: "broken"},
	&contracts.ModelWaiting{Cause: contracts.CauseRateLimit, Detail: "attempt 2"},
	&contracts.AgentText{Replaces: true},
	&contracts.AgentText{Text: "## Result"},
}

func TestAPipeGetsWhatTheAgentStandsBy(t *testing.T) {
	text := func(words string) *contracts.AgentText { return &contracts.AgentText{Text: words} }
	again := func(words string) *contracts.AgentText { return &contracts.AgentText{Text: words, Replaces: true} }
	next := func(words string) *contracts.AgentText { return &contracts.AgentText{Text: words, Begins: true} }
	for _, pieces := range [][]*contracts.AgentText{
		{text("tests."), next("## Result")},
		{text("tests.\n"), next("## Result")},
		{text("bro"), text("ken"), again("wh"), text("ole")},
		{text("one"), next("bad"), again("worse"), again("two"), next("three")},
		{again("first")},
	} {
		var reply, aside strings.Builder
		var words contracts.Words
		teller := Conversation(screen.New(&reply), screen.New(&aside), "")
		for _, piece := range pieces {
			words = words.With(piece)
			tellAll(teller, piece)
		}
		tellAll(teller, &contracts.RunEnded{Outcome: contracts.RunCompleted})
		assert.Equal(t, words.String()+"\n", reply.String())
		assert.Empty(t, aside.String())
	}
}

func TestAPipeHoldsBackNothingButTheOpenMessage(t *testing.T) {
	var reply, aside strings.Builder
	teller := Conversation(screen.New(&reply), screen.New(&aside), "")
	tellAll(teller, retried...)
	assert.Equal(t, "I ran the tests.\n", reply.String())
	assert.Equal(t, "· waiting on its model (rate limit): attempt 2\n", aside.String())
	tellAll(teller, &contracts.ToolStarted{}, &contracts.AgentText{Text: "a command's output"})
	assert.Equal(t, "I ran the tests.\n\n## Result\na command's output", reply.String())
}

func TestARetryIsMarkedIfItsAttemptIsOut(t *testing.T) {
	const mark = "· the agent takes back its unfinished message above, and starts it again\n"
	var both strings.Builder
	terminal := screen.New(&both)
	terminal.Terminal = true
	tellAll(Conversation(terminal, screen.New(&both), ""), retried...)
	assert.Equal(t, "I ran the tests.\n\n## Resbroken\n· waiting on its model (rate limit): attempt 2\n"+mark+"## Result", both.String())

	var reply, aside strings.Builder
	teller := Conversation(screen.New(&reply), screen.New(&aside), "")
	tellAll(teller, &contracts.AgentText{Text: strings.Repeat("x", mostHeldBytes+1)}, &contracts.AgentText{Text: "y"}, &contracts.AgentText{Text: "z", Replaces: true})
	teller.Pause()
	assert.Equal(t, "\nz\n", reply.String()[mostHeldBytes+1:])
	assert.Equal(t, mark, aside.String())
}

func TestAHistoryLeavesOutWhatWasTakenBack(t *testing.T) {
	var got strings.Builder
	teller := History(screen.New(&got), "")
	tellAll(teller, retried[:3]...)
	teller.Tell(contracts.Event{Child: "c1", Type: "agent.text", Data: &contracts.AgentText{Text: "aside\n"}})
	tellAll(teller, retried[3:]...)
	teller.Pause()
	assert.Equal(t, `agent
  │ I ran the tests.
[c1] agent
  │ aside
waiting on its model (rate limit): attempt 2
agent
  │ ## Result
`, untimed(got.String()))
}

func TestATimelineTellsWhatBecameOfRuns(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.Local)
	unprompted := contracts.Message{ID: "u", Text: "not the user's", Unprompted: true}
	continues := contracts.Message{ID: "c", Text: "not the user's", Continues: "r1"}
	var got strings.Builder
	tellAll(Timeline(screen.New(&got), ""),
		&contracts.MessageQueued{Message: contracts.Message{ID: "m", Text: "go", Choice: &contracts.Choice{Model: "big", Plan: new(false)}}},
		&contracts.ThreadConfigured{Settings: contracts.Settings{Agent: "codex", Model: "big", Plan: true}, Reason: "the agent changed them"},
		&contracts.AgentOffered{Offer: contracts.Offer{Models: []string{"big"}}},
		&contracts.AgentUsage{InputTokens: 940},
		&contracts.ThreadTitled{Title: "A\ntitle"},
		&contracts.SessionChanged{Cleared: true},
		&contracts.AgentBackground{Commands: []string{"sleep 25;\nexit 1"}},
		&contracts.RunEnded{
			Outcome: contracts.RunFailed, Cause: contracts.CauseUsageLimit, ResumesAt: at.UTC(), Error: "used up",
			Usage: &contracts.Usage{InputTokens: 940, CacheReadTokens: 2_150_000, Cost: map[string]float64{"USD": 0.0042}, Partial: true},
		},
		&contracts.MessageQueued{Message: continues}, &contracts.MessageDelivered{Message: continues},
		&contracts.MessageQueued{Message: unprompted}, &contracts.MessageDelivered{Message: unprompted},
		&contracts.ChildEnded{Outcome: contracts.ChildFailed, Cause: contracts.CauseCutOff},
	)
	assert.Equal(t, `message m, with model big, no plan mode
  │ go
settings are now codex, model big, plan mode: the agent changed them
titled "A\ntitle"
the conversation starts afresh: the agent has forgotten what came before
in the background
  │ sleep 25;\nexit 1
usage: 940 input, 2,150,000 cache read tokens; 0.0042 USD (partial: the model may have billed more)
run failed (usage limit): the thread goes on by itself at 2030-01-02 03:04:05 `+at.Format("MST")+`
  │ used up
the agent goes on with run r1, which a usage limit ended
the agent begins a turn by itself
ended: failed (cut off)
`, untimed(got.String()))
}

func TestAPlanIsShownWholeAndOnce(t *testing.T) {
	action := contracts.Action{Title: "Ready?", Plan: "# Plan\n1. \x1b[2Jfix", Input: `{"plan":"# Plan\n1. \u001b[2Jfix","allow":["make"]}`}
	var got strings.Builder
	Ask(screen.New(&got), contracts.Ask{Kind: contracts.KindApproval, Action: action})
	assert.Equal(t, `  │ Ready?
  input: {"allow":["make"]}
  │ # Plan
  │ 1. \u001b[2Jfix
  To allow this approves the plan, and ends plan mode.
`, got.String())

	started := &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "p", Action: action}}
	for _, between := range []contracts.Payload{&contracts.RequestPending{Ask: contracts.Ask{Action: action}}, &contracts.AgentUsage{}} {
		got.Reset()
		tellAll(Timeline(screen.New(&got), ""), started, between, &contracts.ToolEnded{Call: "p"})
		assert.Equal(t, 1, strings.Count(got.String(), "│ # Plan"), got.String())
	}
}

func TestACommandIsShownWithHowItRuns(t *testing.T) {
	var got strings.Builder
	Action(screen.New(&got), contracts.Action{Command: "make", Title: "Run outside the agent's sandbox"})
	Action(screen.New(&got), contracts.Action{Command: "make", Title: "Run make"})
	assert.Equal(t, "  │ make\n  title: Run outside the agent's sandbox\n  │ make\n", got.String())
}

func TestThePartsOfAFileAreOneDiff(t *testing.T) {
	var got strings.Builder
	Action(screen.New(&got), contracts.Action{Diffs: []contracts.Diff{
		{Path: "f", Old: "a\nb\n", New: "a\n"}, {Path: "f", Skipped: 40, Old: "y\n", New: "z\n"}, {Path: "g", New: "new\n"},
	}})
	assert.Equal(t, `  file: f
  │ @@ part 1 of 2 @@
  │  a
  │ -b
  │ @@ from line 41 @@
  │ -y
  │ +z
  2 lines removed, 1 added
  file: g
  │ @@ -0,0 +1,1 @@
  │ +new
  1 line added
`, got.String())
}

func TestADiffShowsAndCountsEveryRemovedLine(t *testing.T) {
	var file string
	for n := range 65 {
		file += fmt.Sprintf("line %d\n", n)
	}
	for tally, c := range map[string]struct {
		after          string
		hunks, removed int
	}{
		"65 lines removed, 1 added": {"new\n", 1, 65},
		"65 lines removed, 0 added": {"", 1, 65},
		"6 lines removed, 6 added":  {strings.ReplaceAll(file, "5\n", "five\n"), 6, 6},
	} {
		var got strings.Builder
		Action(screen.New(&got), contracts.Action{Diffs: []contracts.Diff{{Path: "f", Old: file, New: c.after}}})
		assert.Equal(t, c.hunks, strings.Count(got.String(), "│ @@"), tally)
		assert.Equal(t, c.removed, strings.Count(got.String(), "│ -line"), tally)
		assert.True(t, strings.HasSuffix(got.String(), "\n  "+tally+"\n"), got.String())
	}
}
