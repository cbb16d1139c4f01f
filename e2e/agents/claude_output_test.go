//go:build linux && claude

package agents

import "testing"

func TestClaudeOutput(t *testing.T) { checkOutput(t, "claude") }
