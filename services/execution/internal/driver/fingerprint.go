package driver

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// Fields of an input that differ when an agent makes the same call again. In an
// MCP tool's input, these names may well be what matters.
var (
	// bookkeeping is what agents add to a command or an edit.
	bookkeeping = []string{"call_id", "turn_id", "started_at_ms", "available_decisions", "proposed_execpolicy_amendment"}
	// commentary is what models write about a command.
	commentary = []string{"description", "justification", "reason", "parsed_cmd"}
)

// fingerprint identifies a call by all that bears on what it does. A field that
// is not known to be harmless counts, so a doubt leads to a new request. An edit's
// effect on the files as they are counts too.
func (a *Agent) fingerprint(ask contracts.Ask, effect ...any) string {
	if ask.Cut {
		return ""
	}
	action := ask.Action
	var input map[string]contracts.Value
	builtin := action.Command != "" || len(effect) > 0
	if builtin && action.Input.Decode(&input) == nil && input != nil {
		maps.DeleteFunc(input, func(key string, _ contracts.Value) bool {
			return slices.Contains(bookkeeping, key) || action.Command != "" && slices.Contains(commentary, key)
		})
		action.Input, _ = contracts.ValueOf(input) // It is a part of a Value.
	}
	if ask.ToolKind == string(acp.ToolKindExecute) && action.Command != "" {
		action.Title, action.Paths = "", nil
	}
	text, err := contracts.JSON.Marshal(append([]any{ask.Kind, ask.ToolKind, action, ask.Schema}, effect...))
	if err != nil {
		return ""
	}
	// JSON has no NUL, so nothing else can pass for the workspace.
	text = a.workspace.ReplaceAll(text, []byte("$1\x00$2"))
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

// workspacePattern matches dir in JSON text where it is a whole path, or starts one.
func workspacePattern(dir string) *regexp.Regexp {
	return regexp.MustCompile(`([" ])` + regexp.QuoteMeta(strings.ToValidUTF8(dir, "\uFFFD")) + `(["/])`)
}
