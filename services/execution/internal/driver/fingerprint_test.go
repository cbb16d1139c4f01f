package driver

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// approvalFor is what Belay asks when an agent in dir sends the tool call.
func approvalFor(t *testing.T, dir, toolCall string) contracts.Ask {
	t.Helper()
	var update acp.ToolCallUpdate
	require.NoError(t, json.Unmarshal([]byte(`{"toolCallId":"c",`+toolCall+`}`), &update))
	c := new(call)
	c.describe(update, false, agents.Showing{})
	w := new(workspace)
	w.setDir(dir)
	return w.approvalOf(c, update)
}

func command(input string) string {
	return `"kind":"execute","title":"Shell","rawInput":{` + input + `}`
}

func tool(name, input string) string {
	return `"kind":"other","title":"` + name + `","rawInput":{` + input + `}`
}

func edit(path, text, input string) string {
	return `"kind":"edit","title":"Edit ` + path + `","rawInput":{` + input + `},"content":[{"type":"diff","path":"` + path + `","newText":"` + text + `"}]`
}

func described(kind, title, text string) string {
	return `"kind":"` + kind + `","title":"` + title + `","content":[{"type":"content","content":{"type":"text","text":"` + text + `"}}]`
}

func TestWhatMayDifferInTheSameCall(t *testing.T) {
	for name, pair := range map[string][2]string{
		"a command's description": {command(`"command":"make","description":"Build"`), command(`"command":"make","description":"Compile"`)},
		"Gemini's description":    {described("execute", "make", "[in web] (Build)"), described("execute", "make", "[in /ws/web] (Compile)")},
		"the order of arguments":  {tool("t", `"a":1,"b":2`), tool("t", `"b":2,"a":1`)},
	} {
		first := approvalFor(t, "/ws", pair[0]).Fingerprint
		assert.NotEmpty(t, first, name)
		assert.Equal(t, first, approvalFor(t, "/ws", pair[1]).Fingerprint, name)
	}
}

func TestWhatMakesAnotherCall(t *testing.T) {
	for name, pair := range map[string][2]string{
		"the command":           {command(`"command":"rm a"`), command(`"command":"rm  a"`)},
		"the folder":            {command(`"command":"rm a","cwd":"/ws"`), command(`"command":"rm a","cwd":"/ws/web"`)},
		"Gemini's folder":       {described("execute", "rm a", "[in web]"), described("execute", "rm a", "[in api]")},
		"an unknown field":      {command(`"command":"make"`), command(`"command":"make","sandbox":false`)},
		"an edit's path":        {edit("/ws/a", "x", ""), edit("/ws/b", "x", "")},
		"an edit's text":        {edit("/ws/a", "x", ""), edit("/ws/a", "y", "")},
		"the tool":              {tool("open", `"a":1`), tool("close", `"a":1`)},
		"a tool's description":  {tool("t", `"description":"a"`), tool("t", `"description":"b"`)},
		"that beside a command": {tool("t", `"command":"c","description":"a"`), tool("t", `"command":"c","description":"b"`)},
		"a tool's call_id":      {tool("hang_up", `"call_id":"1"`), tool("hang_up", `"call_id":"2"`)},
		"Gemini's explanation":  {described("other", "t", "a"), described("other", "t", "b")},
	} {
		assert.NotEqual(t, approvalFor(t, "/ws", pair[0]).Fingerprint, approvalFor(t, "/ws", pair[1]).Fingerprint, name)
	}
}

func TestPathsCountFromTheWorkspace(t *testing.T) {
	for toolCall, same := range map[string]bool{
		command(`"command":"make","cwd":"WS"`):    true,
		command(`"command":"cat WS/a"`):           true,
		edit("WS/a", "x", `"file_path":"WS/a"`):   true,
		command(`"command":"cat WS-backup/a"`):    false,
		command(`"command":"cat /elsewhereWS/a"`): false,
	} {
		in := func(workspace string) string {
			return approvalFor(t, workspace, strings.ReplaceAll(toolCall, "WS", workspace)).Fingerprint
		}
		assert.Equal(t, same, in("/one") == in("/two"), toolCall)
	}
	intoOne := edit("/one/a", "x", "")
	assert.NotEqual(t, approvalFor(t, "/one", intoOne).Fingerprint, approvalFor(t, "/two", intoOne).Fingerprint)
}

func TestACallThatIsKnownInPartHasNoFingerprint(t *testing.T) {
	for _, text := range []string{"[Payload omitted due to length]", "the start of a long text..."} {
		ask := approvalFor(t, "/ws", described("other", "t", text))
		assert.True(t, ask.Cut, text)
		assert.Empty(t, ask.Fingerprint, text)
	}
}

func TestACommandsLinksAreReportedAndLeaveItsFingerprintAlone(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	ws := filepath.Join(dir, "ws")
	require.NoError(t, os.MkdirAll(ws+"/src", 0o700))
	require.NoError(t, os.MkdirAll(dir+"/outside/deep", 0o700))
	call := command(`"command":"cd src && cat --file=notes plain > out/../new"`)
	before := approvalFor(t, ws, call)
	assert.Empty(t, before.Links)

	require.NoError(t, os.Symlink("../.env", ws+"/src/notes"))
	require.NoError(t, os.Symlink(dir+"/outside/deep", ws+"/src/out"))
	after := approvalFor(t, ws, call)
	assert.Equal(t, []contracts.Link{
		{Path: ws + "/src/out/../new", Target: dir + "/outside/new"}, {Path: ws + "/src/notes", Target: ws + "/.env"},
	}, after.Links)
	assert.Equal(t, before.Fingerprint, after.Fingerprint)

	require.NoError(t, os.Symlink(ws, dir+"/alias"))
	assert.Equal(t, []contracts.Link{{Path: dir + "/alias", Target: ws}}, approvalFor(t, dir+"/alias", edit("a", "b", "")).Links)
}
