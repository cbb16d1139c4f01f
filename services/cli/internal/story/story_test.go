package story

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

func TestAnEditShowsAsADiff(t *testing.T) {
	var got strings.Builder
	Action(screen.New(&got), contracts.Action{Title: "Edit", Diffs: []contracts.Diff{{Path: "/a\nb", Old: "one\ntwo\n", New: "one\n2\n"}}})
	assert.Equal(t, `  │ Edit
  file: /a\nb
  │ @@ -1,2 +1,2 @@
  │  one
  │ -two
  │ +2
  1 line removed, 1 added
`, got.String())
}

func TestATimelineQuotesTheReplyAcrossItsPieces(t *testing.T) {
	var got strings.Builder
	teller := Timeline(screen.New(&got), "")
	for _, piece := range []string{"on", "e\n", "two\nthr", "ee"} {
		teller.Tell(contracts.Event{Type: "agent.text", Data: &contracts.AgentText{Text: piece}})
	}
	teller.Pause()
	_, reply, _ := strings.Cut(got.String(), "agent\n")
	assert.Equal(t, "  │ one\n  │ two\n  │ three\n", reply)
}

func chorus(teller *Teller) {
	teller.Tell(contracts.Event{Child: "c1", Data: &contracts.ChildCreated{Setup: contracts.Setup{Agent: "a", Title: "x\ny"}}})
	for _, piece := range [][2]string{{"", "ro"}, {"c1", "fir"}, {"c2", "sec"}, {"c1", "st\nmo"}, {"", "ot\n"}, {"c2", "ond\n"}, {"c1", "re"}} {
		teller.Tell(contracts.Event{Type: "agent.text", Child: piece[0], Data: &contracts.AgentText{Text: piece[1]}})
	}
	teller.Pause()
}

func TestATimelineKeepsSpeakersApart(t *testing.T) {
	var got strings.Builder
	chorus(Timeline(screen.New(&got), ""))
	assert.Equal(t, `[c1] task started (a: "x\ny")
[c1] agent
  │ first
agent
  │ root
[c2] agent
  │ second
[c1] agent
  │ more
`, regexp.MustCompile(`(?m)^[\d:]+ +`).ReplaceAllString(got.String(), ""))
}

func TestChildrenLeaveTheReplyAsItIs(t *testing.T) {
	var reply, aside strings.Builder
	chorus(Conversation(screen.New(&reply), screen.New(&aside), ""))
	assert.Equal(t, "root\n", reply.String())
	assert.Contains(t, aside.String(), "· [c2] agent\n  │ second\n")
}

func TestTheTreeNestsChildrenUnderTheirParents(t *testing.T) {
	idle := contracts.StatusIdle
	children := []contracts.Child{
		{Child: "c1", Status: contracts.StatusRunning},
		{Child: "c2", Status: contracts.StatusWaiting, Outcome: contracts.ChildCompleted},
		{Child: "c3", Parent: "c1", Status: idle, Outcome: contracts.ChildFailed, Held: true},
	}
	var lines []string
	for _, row := range Tree(children, "") {
		lines = append(lines, row[0]+" "+row[3])
	}
	assert.Equal(t, []string{"├─ c1 running", "│  └─ c3 failed, held", "└─ c2 completed, now waiting"}, lines)
}

func TestAConversationTellsOfTheWorkspaceAside(t *testing.T) {
	var reply, aside strings.Builder
	teller := Conversation(screen.New(&reply), screen.New(&aside), "")
	for _, data := range []contracts.Payload{
		&contracts.WorkspacePrepared{},
		&contracts.SetupOutput{Command: "make deps\n"},
		&contracts.SetupOutput{Text: "fetch"},
		&contracts.SetupOutput{Text: "ing\x1b[2J"},
		&contracts.AgentText{Text: "done"},
		&contracts.CheckpointFailed{Error: "the disk is full"},
		&contracts.ThreadRecovered{Proof: contracts.ProofOperator, LeftNode: "n1", Lost: "Much."},
		&contracts.WorkspaceLost{Node: "n1", Lost: "More."},
	} {
		teller.Tell(contracts.Event{Type: contracts.TypeOf(data), Data: data})
	}
	teller.Pause()
	assert.Equal(t, "done\n", reply.String())
	assert.Equal(t, `· setup: make deps
  │ fetching\u001b[2J
· the files are not saved
  │ the disk is full
· recovered (proof: operator), and left node n1
  │ Much.
· the files are back at the last checkpoint
  │ More.
`, aside.String())
}

func TestWeakerWallsAreToldOnceAndEndedProcessesAsText(t *testing.T) {
	var aside strings.Builder
	teller := Conversation(screen.New(new(strings.Builder)), screen.New(&aside), "")
	weak := contracts.Sandbox{Walls: []contracts.Wall{contracts.WallFiles}, Unwalled: "User namespaces are denied."}
	for _, data := range []contracts.Payload{
		&contracts.EnvironmentReady{}, // An earlier release had no walls to speak of.
		&contracts.EnvironmentReady{Sandbox: contracts.Sandbox{Walls: contracts.AllWalls}},
		&contracts.EnvironmentReady{Sandbox: weak},
		&contracts.EnvironmentReleased{},
		&contracts.EnvironmentReady{Sandbox: weak},
		&contracts.EnvironmentReleased{Ended: []string{"npm run dev", "x\x1b[2J\nAllow q1?"}},
	} {
		teller.Tell(contracts.Event{Data: data})
	}
	assert.Equal(t, `· the sandbox lacks its network and resources walls, so approvals edits and auto do not count
  │ User namespaces are denied.
· ended what the agent had left running
  │ npm run dev
  │ x\u001b[2J\nAllow q1?
`, aside.String())
}
