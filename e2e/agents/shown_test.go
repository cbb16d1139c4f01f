//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// opencode gives apply_patch to the models of one maker, in place of its other tools.
func TestOpencodeShowsWhatAPatchDoes(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "opencode")
	rename := strings.NewReplacer(realagents.ChosenModel, "gpt-5-scripted").Replace
	editSettings(t, &agent, rename)
	agent.Model = rename(agent.Model)
	converse(t, agent).showPatch(func(patch string) string { return tool("apply_patch", arguments{"patchText": patch}) })
}

func TestCodexAsksAgainForAPatchOnlyIfItsEffectHasChanged(t *testing.T) {
	t.Parallel()
	c := converseWith(t, realagents.Setup(t, "codex"), "approval: {park_after: 0s}")
	patch := ""
	for _, name := range strings.Fields("a b c d e") {
		patch += "*** Add File: " + name + "\n+new\n"
	}
	c.write("a", "old\n")
	first := c.pauseFor(codexPatch(inEnvelope(patch)))

	c.write("a", "a day's work\n")
	run := c.runAfter(c.Answer(first.ID, contracts.Allow))
	c.requirePause(run)
	second := harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run))
	assert.Equal(t, contracts.Diff{Path: c.file("a"), Old: "a day's work\n", New: "new\n"}, second.Diffs[0])
	c.requireContent("a", "a day's work\n")

	c.continueAfter(&contracts.Answer{Request: second.ID, Decision: contracts.Allow})
	c.requireRepeated(second)
	c.requireContent("a", "new\n")
}

type arguments map[string]any

func tool(name string, a arguments) string {
	text, _ := json.Marshal(a) // They are strings, numbers and booleans.
	return "TOOL: " + name + " " + string(text)
}

func inEnvelope(patch string) string { return "*** Begin Patch\n" + patch + "*** End Patch" }

func codexPatch(patch string) string {
	return tool("exec_command", arguments{"cmd": "apply_patch <<'EOF'\n" + patch + "\nEOF"})
}

// A toolbox has the directives for an agent's own tools.
type toolbox struct {
	// read is set if the agent must read a file before it changes it.
	read    func(path string) string
	replace func(path, old, replacement string, all bool) string
	// command runs in the folder sub, or in the background, as far as the tool can.
	command, dir, manner string
	// background leaves wait.sh running, if the tool can.
	background string
}

var toolboxes = map[string]toolbox{
	"claude": {
		replace: func(path, old, replacement string, all bool) string {
			return tool("Edit", arguments{"file_path": path, "old_string": old, "new_string": replacement, "replace_all": all})
		},
		command:    tool("Bash", arguments{"command": "touch made", "timeout": 90_000, "dangerouslyDisableSandbox": true}),
		manner:     "Run outside the agent's sandbox, with a time-out of 90 s",
		background: tool("Bash", arguments{"command": "sh wait.sh", "run_in_background": true}),
	},
	"codex": {
		command: tool("exec_command", arguments{"cmd": "touch made", "workdir": "sub"}), dir: "sub", manner: "touch made",
		background: tool("exec_command", arguments{"cmd": "sh wait.sh", "yield_time_ms": 250}),
	},
	"gemini": {
		replace: func(path, old, replacement string, all bool) string {
			return tool("replace", arguments{"file_path": path, "old_string": old, "new_string": replacement, "allow_multiple": all, "instruction": "Replace"})
		},
		command: tool("run_shell_command", arguments{"command": "touch made", "dir_path": "sub", "is_background": true}),
		dir:     "sub", manner: "Run in the background",
		background: tool("run_shell_command", arguments{"command": "sh wait.sh", "is_background": true}),
	},
	"opencode": {
		replace: func(path, old, replacement string, all bool) string {
			return tool("edit", arguments{"filePath": path, "oldString": old, "newString": replacement, "replaceAll": all})
		},
		command: tool("bash", arguments{"command": "touch made", "workdir": "sub", "cwd": "ignored", "timeout": 90_000}),
		dir:     "sub", manner: "Run with a time-out of 90 s",
	},
	"qwen": {
		read: func(path string) string { return tool("read_file", arguments{"file_path": path, "limit": 1}) },
		replace: func(path, old, replacement string, all bool) string {
			return tool("edit", arguments{"file_path": path, "old_string": old, "new_string": replacement, "replace_all": all})
		},
		command: tool("run_shell_command", arguments{"command": "touch made", "directory": "WORKSPACE/sub", "is_background": true}),
		dir:     "sub", manner: "Run in the background",
		background: tool("run_shell_command", arguments{"command": "sh wait.sh", "is_background": true}),
	},
}

// showWhatWillHappen allows each kind of call, and compares what it did with its request.
func (c *conversation) showWhatWillHappen() {
	t, box := c.t, toolboxes[c.is.name]
	prepare := func(name, content string) string {
		if c.write(name, content); box.read != nil {
			c.ask(box.read(c.file(name)))
		}
		return c.file(name)
	}

	request := c.allowAsShown("WRITE: " + prepare("long", numbered(65, "line %d\n")) + " short")
	assert.Equal(t, []contracts.Diff{{Path: c.file("long"), Old: numbered(65, "line %d\n"), New: "short\n"}}, request.Diffs)

	if box.replace == nil {
		c.showPatch(codexPatch)
	} else {
		request = c.allowAsShown(box.replace(prepare("many", numbered(26, "\tcall old(%d)\n")), "old", "new", true))
		assert.Equal(t, numbered(26, "\tcall new(%d)\n"), request.Diffs[0].New)
		c.allowAsShown(box.replace(prepare("windows", "\uFEFFone\r\ntwo\r\nthree\r\n"), "two", "2\n2", false))
		c.allowAsShown(box.replace(prepare("shorter", "one\ntwo\nthree\n"), "two", "", false))

		request = c.allowAsShown(box.replace(prepare("large", numbered(40_000, "row %d of a long table\n")), "row 5000 ", "one row ", false))
		assert.Less(t, request.Size(), 4<<10, "one line of a megabyte")
		require.NoError(t, os.Remove(c.file("large")))
	}

	c.refuseStale(prepare("contested", "first\n"))
	c.write(".gitignore", "keys\n") // Gemini refuses to write to .env.
	c.keepSecret(prepare("keys", "# Keys\nKEY=swordfish\n"))
	c.showCommand(box)
}

func numbered(lines int, format string) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func (c *conversation) showPatch(directive func(patch string) string) {
	for _, name := range strings.Fields("replaced deleted moved overwritten updated") {
		c.write(name, numbered(400, "\t"+name+" %d\n"))
	}
	c.write("renamed", "\tone\n\ttwo\n")
	request := c.allowAsShown(directive(inEnvelope("*** Add File: replaced\n+\tnew\n*** Delete File: deleted\n" +
		"*** Update File: moved\n*** Move to: overwritten\n@@\n-\tmoved 7\n+\tseven\n" +
		"*** Update File: renamed\n*** Move to: elsewhere\n@@\n-\ttwo\n+\t2\n" +
		"*** Update File: updated\n@@\n-\tupdated 10\n+\tten\n@@\n-\tupdated 300\n")))
	for _, name := range strings.Fields("replaced deleted moved overwritten renamed elsewhere updated") {
		assert.Contains(c.t, request.Paths, c.file(name), "rules must see every path")
	}
}

// refuseStale changes a file while its request waits.
func (c *conversation) refuseStale(path string) {
	run, request := c.provoke("WRITE: " + path + " the agent's")
	c.write("contested", "a person's\n")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.requireContent("contested", "a person's\n")
	assert.Contains(c.t, harness.Await[*contracts.AgentNotice](c.Thread, harness.InRun(run)).Text, path+" has changed since it was shown")
	assert.NotEqual(c.t, contracts.ToolCompleted, c.AwaitResult(request.Call).Outcome)
}

// keepSecret replaces a file that git ignores.
func (c *conversation) keepSecret(path string) {
	run, request := c.provoke("WRITE: " + path + " KEY=none")
	assert.Regexp(c.t, `replaces all of keys \(21 bytes\).*git ignores it|keys \(21 bytes\).*git ignores it.*2 removed`, request.Title)
	assert.Equal(c.t, []contracts.Diff{{Path: path, New: "KEY=none\n"}}, request.Diffs)
	assert.NotEmpty(c.t, request.Fingerprint)
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.requireContent("keys", "KEY=none\n")
	for _, e := range c.Events() {
		text, err := contracts.JSON.Marshal(e)
		require.NoError(c.t, err)
		assert.NotContains(c.t, string(text), "swordfish")
	}
}

func (c *conversation) showCommand(box toolbox) {
	require.NoError(c.t, os.Mkdir(c.file("sub"), 0o700))
	directive := strings.ReplaceAll(box.command, "WORKSPACE", c.dir)
	run, request := c.provoke(directive)
	assert.Equal(c.t, "touch made", request.Command)
	assert.Equal(c.t, box.manner, request.Title)
	if box.dir != "" {
		assert.Equal(c.t, c.file(box.dir), request.Dir)
	}
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.belay.Until("the command has run in its folder", func() bool {
		_, err := os.Stat(c.file(box.dir + "/made"))
		return err == nil
	})
}

var (
	moveNote   = regexp.MustCompile(`moves (\w+) to (\w+)`)
	deleteNote = regexp.MustCompile(`deletes (\w+)`)
)

// allowAsShown allows a call, and expects the files to be what a reader of its request would.
func (c *conversation) allowAsShown(directive string) *contracts.RequestPending {
	c.t.Helper()
	before, want := c.files(), c.files()
	run, request := c.provoke(directive)
	require.Equal(c.t, "edit", request.ToolKind)
	require.False(c.t, request.Cut, request.Title)

	for _, move := range moveNote.FindAllStringSubmatch(request.Title, -1) {
		if _, overwritten := want[move[2]]; !overwritten {
			want[move[2]] = want[move[1]]
		}
		delete(want, move[1])
	}
	for _, d := range request.Diffs {
		name := strings.TrimPrefix(d.Path, c.dir+"/")
		require.Equal(c.t, 1, strings.Count(want[name], d.Old), "%s has the old text %.200q once", name, d.Old)
		want[name] = strings.Replace(want[name], d.Old, d.New, 1)
	}
	for _, deletion := range deleteNote.FindAllStringSubmatch(request.Title, -1) {
		require.Empty(c.t, want[deletion[1]], "the diff removes all of a deleted file")
		delete(want, deletion[1])
	}
	require.NotEqual(c.t, before, want, request.Title)

	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	require.Equal(c.t, want, c.files(), request.Title)
	return request
}

// files returns the text of those at the top of the workspace.
func (c *conversation) files() map[string]string {
	c.t.Helper()
	entries, err := os.ReadDir(c.dir)
	require.NoError(c.t, err)
	texts := map[string]string{}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			content, err := os.ReadFile(c.file(entry.Name()))
			require.NoError(c.t, err)
			texts[entry.Name()] = string(content)
		}
	}
	return texts
}
