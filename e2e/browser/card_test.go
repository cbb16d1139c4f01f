package browser

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const (
	firstCard   = "Request q1 of main"
	commandCard = "Run this command?"
	emptyInbox  = "Nothing is waiting for you"
)

func TestOfTwoAnswersToACardOneWins(t *testing.T) {
	s, thread, turn := start(t, harness.Options{})
	ann, bob, onlooker := s.visit("approver", mainPage), s.visit("admin", "/inbox"), s.visit("viewer", "/inbox")
	ask := turn.Ask("make", "make all")
	thread.AwaitPending("q1")
	onlooker.See(commandCard)

	// Both answer before either answer is decided.
	s.Dispatch.Freeze()
	ann.Press("Allow once")
	bob.Press("Deny")
	s.Dispatch.Thaw()

	loser := map[string]chromium.Person{"allow": bob, "deny": ann}[ask.Outcome()]
	late := thread.Try(&contracts.Answer{Request: "q1", Decision: contracts.Deny})
	require.Equal(t, contracts.CodeAlreadySettled, late.Code)
	loser.See(sentence(late))
	settled := thread.AwaitSettled("q1")
	ann.In("Conversation").See("Request q1 " + string(settled.Outcome) + " by " + settled.By)
	ann.SeeNo(commandCard)
	bob.See(emptyInbox)
	onlooker.See(emptyInbox)
	require.Len(t, harness.All[*contracts.RequestSettled](thread), 1)
}

func TestAStopClearsAChildsCard(t *testing.T) {
	s, thread, turn := start(t, harness.Options{})
	builder := turn.Spawn("builder")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	ann, bob := s.visit("approver", mainPage), s.visit("approver", "/inbox")
	builder.Ask("make", "make all")
	ann.In(firstCard).See("default/main/c1")
	bob.In(firstCard).See("make all")

	ann.Press("Stop")
	ann.In("Conversation").See("Stopped")
	ann.SeeNo(commandCard)
	bob.See(emptyInbox)
}

func TestAQuestionIsAnsweredInAForm(t *testing.T) {
	s, _, turn := start(t, harness.Options{})
	ann := s.visit("approver", mainPage)
	response := turn.Elicit("Where to?", `{"type": "object", "required": ["port", "target"], "properties": {
		"port": {"type": "integer", "title": "Port"}, "note": {"type": "string", "title": "Note"},
		"target": {"type": "string", "title": "Target", "enum": ["staging", "production"]}}}`)
	ann.In(firstCard).See("Where to?")
	ann.Fill("Port", "8080")
	ann.Fill("Note", "123")
	ann.Press("staging")
	ann.Press("Answer")
	require.JSONEq(t, `{"action": "accept", "content": {"port": 8080, "note": "123", "target": "staging"}}`, response())
	ann.SeeNo("Where to?")
}

func TestTextFromAgentsAndPeopleStaysText(t *testing.T) {
	const (
		markup = `<img src=x onerror=alert(1)><b>bold</b>`
		tricky = markup + " a\u202eb\x1b[2Kc\u200bd"
		// A card marks each character. Prose has brackets for that.
		marked  = markup + " aU+202EbU+001B[2KcU+200Bd"
		spelled = markup + " a⟨U+202E⟩b⟨U+001B⟩[2Kc⟨U+200B⟩d"
	)
	s, thread, turn := start(t, harness.Options{})
	ann := s.visit("approver", mainPage)
	turn.Say("agent " + tricky + " [link](javascript:alert(1))")
	turn.Ask("echo", "echo "+tricky)
	thread.AwaitPending("q1")
	ann.Fill("Message", "person "+tricky)
	ann.Press("Queue")

	requireText := func() {
		t.Helper()
		ann.In(firstCard).See("echo " + marked)
		ann.In("Conversation").See("agent " + spelled)
		require.NotRegexp(t, "[\u202e\x1b\u200b]", ann.See("person "+spelled))
	}
	requireText()
	ann.Reload() // The server's drawing reaches the page in another way.
	requireText()
	ann.Open(s.Projection.URL() + "/inbox")
	ann.In(firstCard).See("echo " + marked)

	s.begin("other", "title "+tricky)
	ann.Press("Threads")
	require.NotRegexp(t, "[\u202e\x1b\u200b]", ann.See("title "+markup))
}
