package follow

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestALineAtThePromptGrantsNoMoreThanWasOffered(t *testing.T) {
	approval := func(fingerprint string, action contracts.Action) contracts.Request {
		return contracts.Request{Ask: contracts.Ask{Kind: contracts.KindApproval, Fingerprint: fingerprint, Action: action}}
	}
	exact, unknown := approval("f", contracts.Action{Command: "go test"}), approval("", contracts.Action{})
	host, plan := approval("f", contracts.Action{Host: "example.com"}), approval("f", contracts.Action{Plan: "Do it"})
	prefixed := exact
	prefixed.Prefix = "go test"

	for _, c := range []struct {
		request contracts.Request
		line    string
		want    *contracts.Answer
	}{
		{prefixed, "Yes", &contracts.Answer{Decision: contracts.Allow}},
		{prefixed, "t", &contracts.Answer{Decision: contracts.Allow, Remember: contracts.ScopeThread, Prefix: true}},
		{exact, "P", &contracts.Answer{Decision: contracts.Allow, Remember: contracts.ScopeProject}},
		{host, "project", &contracts.Answer{Decision: contracts.Allow, Remember: contracts.ScopeProject}},
		{plan, "N", &contracts.Answer{Decision: contracts.Deny}},
		{plan, "no, Add tests.", &contracts.Answer{Decision: contracts.Deny, Reason: "Add tests."}},
		{exact, "n ./build is quicker", &contracts.Answer{Decision: contracts.Deny, Reason: "./build is quicker"}},
		{plan, "t", nil},
		{unknown, "p", nil},
		{exact, "yes, but not in prod", nil},
		{exact, "try make", nil},
		{exact, "now", nil},
		{exact, "n " + strings.Repeat("x", contracts.MaxReason+1), nil},
	} {
		got, err := answerIn(c.request, c.line)
		require.Equal(t, c.want, got, c.line)
		require.Equal(t, c.want == nil, err != nil, c.line)
	}
}
