package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/policy"
)

func TestUnreadablePathsAreThoseThatNoToolMayRead(t *testing.T) {
	cfg := config.Approval{Rules: []config.Rule{
		{Decision: policy.Deny, Path: "**/.env"},
		{Decision: policy.Deny, Path: "keys/", Kind: "read", Project: "web", Agent: "codex"},
		{Decision: policy.Deny, Path: "/srv/*/private/**"},
		{Decision: policy.Deny, Path: "/srv/a/token"},
		{Decision: policy.Deny, Path: "edited", Kind: "edit"},
		{Decision: policy.Deny, Path: "tooled", Tool: "Read"},
		{Decision: policy.Deny, Path: "/api/**", Project: "api"},
		{Decision: policy.Deny, Path: "/claude/**", Agent: "claude"},
		{Decision: policy.Ask, Path: "asked"},
		{Decision: policy.Deny, Command: "cat *"},
	}}
	paths := policy.Unreadable(cfg, "web", "codex", "/ws")
	assert.Equal(t, []string{"/srv", "/ws"}, paths.Roots())
	for _, name := range []string{"/ws/.env", "/ws/a/.ENV", "/ws/keys", "/ws/keys/a", "/srv/b/private", "/srv/a/token"} {
		assert.True(t, paths.Match(name), name)
	}
	for _, name := range []string{"/ws", "/ws/a/keys", "/ws/edited", "/ws/tooled", "/ws/asked", "/api/a", "/claude/a"} {
		assert.False(t, paths.Match(name), name)
	}
	assert.Empty(t, policy.Unreadable(config.Approval{Rules: cfg.Rules[4:]}, "web", "codex", "/ws").Roots())
}
