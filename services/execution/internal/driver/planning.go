package driver

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// StartGuarded is Start for an agent that is held to its modes. Its edits are refused while
// it plans, and fail is also called if it will not leave a mode in which it may not ask.
func StartGuarded(launch agents.Launch, stdin io.Writer, stdout io.Reader, sink Sink, fail func(error)) *Agent {
	if launch.ModesInText {
		stdout = &modeReader{lines: bufio.NewReaderSize(stdout, 32<<10)}
	}
	guard := &planGuard{Sink: sink}
	a := Start(launch, stdin, stdout, guard, fail)
	a.mu.Lock()
	defer a.mu.Unlock()
	guard.agent, a.offers.quit = a, fail
	return a
}

// planGuard refuses edits of the workspace during a plan. Claude asks about those like
// any other, so a rule that allows edits would let them through.
type planGuard struct {
	Sink
	agent *Agent
}

// Put is called with the agent's lock held.
func (g *planGuard) Put(item wire.Item) {
	a, asked := g.agent, item.Asked
	if a == nil || asked == nil || asked.Wait == 0 || a.offers.mode.current != agents.PlanMode || !edits(asked.Ask, a.dir) {
		g.Sink.Put(item)
		return
	}
	g.Sink.Put(wire.Item{Sub: item.Sub, Notice: &contracts.AgentNotice{Text: "An edit was refused, as the agent is in plan mode: " + contracts.Abridge(asked.Title, contracts.MaxLabel)}})
	go a.Answer(wire.Reply{Wait: asked.Wait, Outcome: wire.Outcome{
		Kind: asked.Kind, Action: asked.Action, Result: contracts.RequestDenied,
		Reason: "Plan mode is on: change no files until the plan is approved.",
	}})
}

// edits is false for a file outside the workspace, where agents write their plans.
func edits(ask contracts.Ask, workspace string) bool {
	if kind := acp.ToolKind(ask.ToolKind); kind != acp.ToolKindEdit && kind != acp.ToolKindDelete && kind != acp.ToolKindMove {
		return false
	}
	resolved := resolve(workspace, new(40))
	return len(ask.Paths) == 0 || slices.ContainsFunc(ask.Paths, func(path string) bool {
		path = filepath.Clean(path)
		return !filepath.IsAbs(path) || strings.HasPrefix(path, workspace+"/") || strings.HasPrefix(path, resolved+"/")
	})
}

// modeReader turns the chunks in which Gemini tells of its mode into ACP's own update.
type modeReader struct {
	lines *bufio.Reader
	// rest is what is left of the latest piece of a line, and err what comes after it.
	rest []byte
	err  error
}

func (r *modeReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && r.err == nil {
		if r.rest, r.err = r.lines.ReadSlice('\n'); errors.Is(r.err, bufio.ErrBufferFull) {
			r.err = nil
		}
		r.rest = asModeUpdate(r.rest)
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// asModeUpdate returns any other line as it is.
func asModeUpdate(line []byte) []byte {
	const marker = "[MODE_UPDATE] "
	var m struct {
		Params struct {
			SessionID string
			Update    struct {
				SessionUpdate string
				Content       struct{ Text string }
			}
		}
	}
	if !bytes.Contains(line, []byte(`"`+marker)) || json.Unmarshal(line, &m) != nil || m.Params.Update.SessionUpdate != "agent_message_chunk" {
		return line
	}
	mode, marked := strings.CutPrefix(m.Params.Update.Content.Text, marker)
	if !marked || !slices.Contains([]string{"default", "autoEdit", "yolo", agents.PlanMode}, mode) {
		return line
	}
	update, _ := json.Marshal(map[string]any{ // Strings always encode.
		"jsonrpc": "2.0", "method": acp.ClientMethodSessionUpdate,
		"params": map[string]any{"sessionId": m.Params.SessionID, "update": map[string]string{"sessionUpdate": "current_mode_update", "currentModeId": mode}},
	})
	return append(update, '\n')
}
