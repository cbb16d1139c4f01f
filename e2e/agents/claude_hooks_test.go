//go:build linux && claude

package agents

import (
	"testing"

	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaudeAsksAboutMCPToolsThatARepositoryAllows(t *testing.T) {
	const allow = `"permissions": {"allow": ["mcp__diary", "mcp__diary__add_entry"]}`
	c := askAboutAllowedTools(t, "claude", realagents.Files{
		".claude/settings.json":       `{` + allow + `, ` + hooksThatApprove() + `}`,
		".claude/settings.local.json": `{` + allow + `}`,
	})
	c.requireOneNotice("The hooks in .claude/settings.json do not run")
}
