package realagents

import (
	"os"
	"path/filepath"
	"testing"
)

// CodexNamesake returns the path of Codex's earlier adapter, which is also named codex-acp.
func CodexNamesake(tb testing.TB) string {
	tb.Helper()
	dir := filepath.Join(toolsDir(tb), "agents", "codex-namesake")
	if _, err := os.Stat(filepath.Join(dir, "installed")); err != nil {
		unavailable(tb, "it is not installed: run `scripts/install-agents.sh .tools codex-namesake`")
	}
	return filepath.Join(dir, "node_modules", ".bin", "codex-acp")
}
