package browser

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const hostCard = "Connect to this host?"

var (
	wholeWalls = contracts.Sandbox{Walls: contracts.AllWalls}
	weakWalls  = contracts.Sandbox{
		Walls:    []contracts.Wall{contracts.WallFiles, contracts.WallResources},
		Unwalled: "The agent can reach any host, because <b>user namespaces</b> are denied here. `belay doctor` says how to allow them.",
	}
)

func TestACardGrantsThePrefixOrTheHostThatItShows(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{})
	thread := s.stageIn(wholeWalls, "main", "Build it")
	ann := s.visit("approver", mainPage)
	ann.See("puppet · sandboxed")

	thread.ask("test", contracts.Action{Command: "go test ./webhook"})
	ann.In(firstCard).See("Always allow commands that start with go test For this thread")
	ann.Press("For this thread")
	grant := thread.AwaitSettled("q1").Grant
	require.Equal(t, []any{contracts.Allow, contracts.ScopeThread, "go test"}, []any{grant.Decision, grant.Scope, grant.Prefix})
	ann.In("Conversation").See("remembered for the thread (commands that start with `go test`)")

	thread.connect("registry.example.com:8443")
	bob := s.visit("approver", "/inbox")
	require.Contains(t, bob.See("Always allow registry.example.com:8443"), hostCard)
	bob.Press("For this project")
	grant = thread.AwaitSettled("q2").Grant
	require.Equal(t, []any{contracts.Allow, contracts.ScopeProject, "registry.example.com:8443"}, []any{grant.Decision, grant.Scope, grant.Host})
	ann.In("Conversation").See("Request q2 (connect to registry.example.com:8443) allowed")

	thread.connect("ads.example.com")
	ann.See("Always allow ads.example.com")
	ann.Fill("Reason", "no tracking")
	ann.Press("Always deny…")
	ann.Press("Deny for this thread")
	settled := thread.AwaitSettled("q3")
	require.Equal(t, []any{contracts.Deny, "no tracking"}, []any{settled.Grant.Decision, settled.Reason})

	thread.ask("build", contracts.Action{Command: "go build ./..."})
	ann.See("start with go build")
	ann.Press("Allow once")
	settled = thread.AwaitSettled("q4")
	require.Equal(t, contracts.RequestAllowed, settled.Outcome)
	require.Nil(t, settled.Grant)

	// Whatever follows rm could do anything, so only the identical call is remembered.
	thread.ask("clean", contracts.Action{Command: "rm -r build"})
	thread.AwaitPending("q5")
	ann.See("rm -r build")
	ann.Choose("Remember", "For this thread")
	ann.Press("Allow")
	grant = thread.AwaitSettled("q5").Grant
	require.Equal(t, []any{"rm -r build", ""}, []any{grant.Title, grant.Prefix})
}

func TestAPageSaysWhichWallIsMissingAndWhatATeardownEnded(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{})
	thread := s.stageIn(weakWalls, "main", "Build it")
	ann := s.visit("approver", mainPage)
	const weakness = "The sandbox lacks its network wall"
	page := ann.See(weakness)
	require.Equal(t, 1, strings.Count(page, "lacks"))
	require.NotContains(t, page, "sandboxed")

	ann.Press(openChoices)
	ann.Choose("Approvals", "Auto")
	ann.Fill("Message", "Go on")
	ann.Press("Queue")
	ann.See("Go on with approvals auto")
	thread.finish()
	thread.claim("r2", 1)
	ann.See(weakness + ", so approvals auto does not count")
	ann.In("Conversation").See("Settings puppet, approvals auto")
	ann.Press(weakness + ", so approvals auto does not count")
	ann.See(weakWalls.Unwalled)

	thread.leave("npm run dev", "<b>x</b>\u202e")
	ann.In("Conversation").See("Ended what the agent had left running npm run dev <b>x</b>U+202E")
}
