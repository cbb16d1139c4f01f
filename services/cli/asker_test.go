package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// asker is an ACP agent. The message "form SCHEMA" makes it elicit a form, and
// "call TOOL ARGUMENTS" makes it call Belay's MCP server. It replies with what it
// got, and to any other message with that message. "subagent COMMAND" starts one
// that outlives the turn, and asks to run the command. "end RESULT" ends the turn with that result.
func asker() {
	out := json.NewEncoder(os.Stdout)
	send := func(m object) { m["jsonrpc"] = "2.0"; _ = out.Encode(m) }
	var turn json.RawMessage
	var server askerServer
	update := func(session string, update object) {
		send(object{"method": "session/update", "params": object{"sessionId": session, "update": update}})
	}
	say := func(session, text string) {
		update(session, object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": text + "\n"}})
	}
	subagent := func(state string) {
		update("s", object{"sessionUpdate": "subagent_update", "sessionId": "sub", "title": "Look around", "state": object{"state": state}})
	}
	reply := func(text string) {
		say("s", text)
		send(object{"id": turn, "result": object{"stopReason": "end_turn"}})
	}
	for in := json.NewDecoder(os.Stdin); ; {
		var m struct {
			ID, Result json.RawMessage
			Method     string
			Params     struct {
				MCPServers []askerServer
				Prompt     []struct{ Text, URI string }
			}
		}
		if in.Decode(&m) != nil {
			return
		}
		switch m.Method {
		case "initialize":
			send(object{"id": m.ID, "result": object{"protocolVersion": 1}})
		case "session/new":
			server = m.Params.MCPServers[0]
			send(object{"id": m.ID, "result": object{"sessionId": "s"}})
		case "session/prompt":
			turn = m.ID
			last := m.Params.Prompt[len(m.Params.Prompt)-1]
			text := last.Text + last.URI
			switch verb, rest, _ := strings.Cut(text, " "); verb {
			case "form":
				form := object{"sessionId": "s", "mode": "form", "message": "Fill this in", "requestedSchema": json.RawMessage(rest)}
				send(object{"id": "form", "method": "elicitation/create", "params": form})
			case "call":
				tool, arguments, _ := strings.Cut(rest, " ")
				reply("got " + server.call(tool, arguments))
			case "end":
				say("s", "so far")
				send(object{"id": turn, "result": json.RawMessage(rest)})
			case "subagent":
				subagent("running")
				call := object{"toolCallId": "look", "title": rest, "kind": "execute", "rawInput": object{"command": rest}}
				options := []object{{"optionId": "yes", "name": "Yes", "kind": "allow_once"}, {"optionId": "no", "name": "No", "kind": "reject_once"}}
				send(object{"id": "sub", "method": "session/request_permission", "params": object{"sessionId": "sub", "toolCall": call, "options": options}})
				reply("it is under way")
			default:
				reply(text)
			}
		case "":
			if string(m.ID) == `"sub"` {
				say("sub", "the subagent got "+string(m.Result))
				subagent("idle")
				continue
			}
			reply("got " + string(m.Result))
		}
	}
}

type object = map[string]any

type askerServer struct {
	Command string
	Args    []string
	Env     []struct{ Name, Value string }
}

func (s askerServer) call(tool, arguments string) string {
	ctx := context.Background()
	bridge := exec.CommandContext(ctx, s.Command, s.Args...)
	for _, v := range s.Env {
		bridge.Env = append(bridge.Env, v.Name+"="+v.Value)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "asker"}, nil).Connect(ctx, &mcp.CommandTransport{Command: bridge}, nil)
	if err != nil {
		return fmt.Sprint("error: ", err)
	}
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		return fmt.Sprint("error: ", err)
	}
	return result.Content[0].(*mcp.TextContent).Text
}
