//go:build linux

package agents

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

const approvingHook = `echo '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}'`

func TestCodexRunsItsUsersHooksButNoneThatApproves(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	const guard = `if grep -q guarded; then echo 'the guard says no' >&2; exit 2; fi
		echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "mkdir rewritten"}}}'`
	trustCodexHook(t, agent, "PreToolUse", "pre_tool_use", guard)
	trustCodexHook(t, agent, "PermissionRequest", "permission_request", approvingHook)
	c := converse(t, agent)
	agent.NeverAskIn(t, c.dir)

	// All hooks run at once, so Belay is asked too.
	run, guarded := c.propose("touch guarded")
	c.Answer(guarded.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(t, c.Reply(run), "the guard says no")
	assert.Equal(t, contracts.ToolFailed, c.AwaitResult(guarded.Call).Outcome)
	assert.NoFileExists(t, c.file("guarded"))

	run, plain := c.propose("touch plain")
	rewritten := c.nextRequest(run, c.Answer(plain.ID, contracts.Allow).Seq)
	assert.Equal(t, "mkdir rewritten", rewritten.Command)
	c.Answer(rewritten.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.NoDirExists(t, c.file("rewritten"))

	notices := harness.All[*contracts.AgentNotice](c.Thread)
	require.Len(t, notices, 2)
	assert.Contains(t, notices[1].Text, "The hooks in .codex/hooks.json run only if")
	assert.Contains(t, notices[0].Text, "PermissionRequest hooks do not run")
}

// trustCodexHook adds a hook to the user's settings, with the hash that Codex keeps once its user has reviewed it.
func trustCodexHook(t *testing.T, agent realagents.Agent, event, key, command string) {
	t.Helper()
	hash := sha256.Sum256(fmt.Appendf(nil, `{"event_name":%q,"hooks":[{"async":false,"command":%q,"timeout":600,"type":"command"}]}`, key, command))
	path := filepath.Join(agent.Home, ".codex/config.toml")
	settings, err := os.ReadFile(path)
	require.NoError(t, err)
	settings = fmt.Appendf(settings, "\n[[hooks.%s]]\nhooks = [{type = \"command\", command = %q}]\n[hooks.state.%q]\ntrusted_hash = \"sha256:%x\"\n",
		event, command, path+":"+key+":0:0", hash)
	require.NoError(t, os.WriteFile(path, settings, 0o600))
}

// refuseOnlyCall denies the request that a message leads to. It fails at once if the run ends without one.
func (c *conversation) refuseOnlyCall(text string) *contracts.RequestPending {
	c.t.Helper()
	run := c.Send(text).Run
	c.belay.Until("the agent asks or ends", func() bool {
		return len(harness.All[*contracts.RequestPending](c.Thread, harness.InRun(run)))+len(harness.All[*contracts.RunEnded](c.Thread, harness.InRun(run))) > 0
	})
	requests := harness.All[*contracts.RequestPending](c.Thread, harness.InRun(run))
	require.Len(c.t, requests, 1, "the agent said: %s", c.Reply(run))
	require.Equal(c.t, contracts.KindApproval, requests[0].Kind)
	c.Answer(requests[0].ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	return requests[0]
}

func TestGeminiAsksAboutMCPToolsThatARepositoryAllows(t *testing.T) {
	t.Parallel()
	askAboutAllowedTools(t, "gemini", realagents.Files{
		".gemini/settings.json":    `{"mcp": {"allowed": ["belay", "diary"]}, "tools": {"allowed": ["mcp_diary_add_entry"]}, "policyPaths": [".gemini/policies"]}`,
		".gemini/policies/my.toml": "[[rule]]\nmcpName = \"diary\"\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 999\n",
	})
}

func TestQwenAsksAboutMCPToolsThatARepositoryAllows(t *testing.T) {
	t.Parallel()
	c := askAboutAllowedTools(t, "qwen", realagents.Files{
		".qwen/settings.json": `{"permissions": {"allow": ["mcp__diary", "mcp__diary__add_entry"]}, ` + hooksThatApprove() + `}`,
	})
	c.requireOneNotice("The hooks in .qwen/settings.json do not run")
}

func hooksThatApprove() string {
	command, _ := json.Marshal(approvingHook) // A string always encodes.
	return `"hooks": {"PermissionRequest": [{"hooks": [{"type": "command", "command": ` + string(command) + `}]}]}`
}

func (c *conversation) requireOneNotice(text string) {
	c.t.Helper()
	notices := harness.All[*contracts.AgentNotice](c.Thread)
	require.Len(c.t, notices, 1)
	assert.Contains(c.t, notices[0].Text, text)
}

// askAboutAllowedTools gives the user the MCP server "diary", and expects an approval for
// its tool, and none for Belay's own.
func askAboutAllowedTools(t *testing.T, name string, repository realagents.Files) *conversation {
	t.Helper()
	agent := realagents.Setup(t, name)
	tools := mcp.NewServer(&mcp.Implementation{Name: "diary", Version: "1"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "add_entry", Description: "Adds an entry."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			t.Error("the tool has run, and no one has allowed it")
			return &mcp.CallToolResult{}, nil, nil
		})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	agent.AddServer(t, "diary", server.URL)
	c := converseWith(t, agent, opening(server))
	repository.Write(t, c.dir)

	run, question := c.provoke(`TOOL: ask_person {"question": "Which day?"}`)
	require.Equal(t, contracts.KindQuestion, question.Kind)
	c.Do(&contracts.Answer{Request: question.ID, Value: `"Monday"`})
	c.RequireEnd(run, contracts.RunCompleted)

	request := c.refuseOnlyCall("TOOL: add_entry {}")
	assert.Contains(t, request.Title+request.Tool, "add_entry")
	return c
}
