package model

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A tool is one that the agent offers.
type tool struct {
	name string
	// namespace is the group that Codex puts some of its tools in.
	namespace string
	schema    schema
}

// schema is as much of a JSON Schema as it takes to fill in arguments.
type schema struct {
	Type       any               `json:"type"`
	Properties map[string]schema `json:"properties"`
	Required   []string          `json:"required"`
}

type call struct {
	id, digest string
	tool       tool
	arguments  object
	// freeform is the input of a tool that takes text, and no arguments.
	freeform string
}

// fill calls the tool with those of the arguments that it declares, so that
// one list of every agent's spellings serves them all.
func (t tool) fill(arguments object) call {
	maps.DeleteFunc(arguments, func(name string, _ any) bool {
		_, declared := t.schema.Properties[name]
		return !declared
	})
	return t.call(arguments)
}

func (t tool) call(arguments object) call {
	// The id starts with a digest, by which a later request tells whose result is whose.
	digest := fmt.Sprintf("call_%.4x", sha256.Sum256(encode(arguments)))
	return call{id: newID(digest), digest: digest, tool: t, arguments: arguments}
}

func calling(calls ...call) reply {
	return reply{calls: calls}
}

// findTool returns the first tool that has one of the names.
func (c conversation) findTool(names ...string) (tool, error) {
	var offered []string
	for _, t := range c.tools {
		if slices.Contains(names, t.name) {
			return t, nil
		}
		offered = append(offered, t.name)
	}
	return tool{}, fmt.Errorf("the agent has no tool named %s, only %s", strings.Join(names, " or "), strings.Join(offered, ", "))
}

func (c conversation) runCommands(commands ...string) (reply, error) {
	shell, err := c.findTool("Bash", "bash", "run_shell_command", "exec_command")
	if err != nil {
		return reply{}, err
	}
	var calls []call
	for _, command := range commands {
		command = strings.TrimSpace(command)
		arguments := object{"command": command, "cmd": command, "description": "Scripted command", "yield_time_ms": 30_000}
		calls = append(calls, shell.fill(arguments))
	}
	return calling(calls...), nil
}

// stillRunning is what Codex gives for a result when a command takes long.
var stillRunning = regexp.MustCompile(`(?m)^Process running with session ID (\d+)$`)

// polls wait for the commands that the latest results call unfinished.
func (c conversation) polls() (calls []call) {
	for _, m := range slices.Backward(c.messages[c.answered:]) {
		if !m.result {
			break
		}
		if match := stillRunning.FindStringSubmatch(m.text); match != nil {
			calls = append(calls, tool{name: "write_stdin"}.call(object{"session_id": json.Number(match[1]), "yield_time_ms": 300_000}))
		}
	}
	return calls
}

func (c conversation) writeFile(path, text string) (reply, error) {
	if write, err := c.findTool("Write", "write", "write_file"); err == nil {
		return calling(write.fill(object{"file_path": path, "filePath": path, "content": text + "\n"})), nil
	}
	// Codex takes this command for an edit, and never gives it to a shell.
	return c.runCommands(fmt.Sprintf("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: %s\n+%s\n*** End Patch\nEOF", path, text))
}

func (c conversation) callNamed(name, arguments string) (reply, error) {
	// Most agents put the server's name before that of an MCP tool.
	if i := slices.IndexFunc(c.tools, func(t tool) bool { return strings.HasSuffix("_"+t.name, "_"+name) }); i >= 0 {
		name = c.tools[i].name
	}
	named, err := c.findTool(name)
	if err != nil {
		return reply{}, err
	}
	parsed := object{}
	if arguments != "" {
		if err := json.Unmarshal([]byte(arguments), &parsed); err != nil {
			return reply{}, fmt.Errorf("TOOL takes a name and a JSON object: %w", err)
		}
	}
	return calling(named.call(parsed)), nil
}

func (c conversation) startSubagent(prompt string) (reply, error) {
	starter, err := c.findTool("Agent", "Task", "task", "invoke_agent", "spawn_agent")
	if err != nil {
		return reply{}, err
	}
	kind := "general-purpose"
	if starter.name == "task" {
		kind = "general"
	}
	return calling(starter.fill(object{
		"prompt": prompt, "message": prompt, "description": "Scripted subagent",
		"subagent_type": kind, "agent_name": "generalist", "run_in_background": false,
	})), nil
}

// conclude gives the last word. Gemini's subagents must hand theirs to a tool.
func (c conversation) conclude(text string) reply {
	complete, err := c.findTool("complete_task")
	if err != nil {
		return say(text)
	}
	arguments, _ := complete.schema.holding(text).(object)
	return calling(complete.fill(arguments))
}

// holding returns a value of the schema that has text in every required place.
func (s schema) holding(text string) any {
	if len(s.Properties) == 0 {
		return text
	}
	value := object{}
	for _, name := range s.Required {
		value[name] = s.Properties[name].holding(text)
	}
	return value
}
