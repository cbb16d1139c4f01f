package driver

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// peer is the agent's end of the pipes, and the driver's sink.
type peer struct {
	*Agent
	t      *testing.T
	stdout io.WriteCloser

	lock sync.Mutex
	// lines has a line for each item, and for each answer to the agent.
	lines, answers []string
	// orders has one for each prompt, steer and cancel, and ids has the latest id of each method.
	orders  []string
	ids     map[string]json.RawMessage
	replied <-chan struct{}
	// names are s1, s2, … for the subagents' keys, in the order of their first mention.
	names map[string]string
}

// inTurn runs a test in a bubble, during a turn of the session "main".
func inTurn(t *testing.T, test func(p *peer)) {
	t.Helper()
	inTurnOf(t, agents.Launch{ToolTimeout: time.Hour}, test)
}

func inTurnOf(t *testing.T, launch agents.Launch, test func(p *peer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		agentIn, stdin := io.Pipe()
		stdout, agentOut := io.Pipe()
		defer agentIn.Close()
		defer agentOut.Close()
		p := &peer{t: t, stdout: agentOut, ids: map[string]json.RawMessage{}, names: map[string]string{"": "turn"}}
		p.Agent = Start(launch, stdin, stdout, p, func(error) {})
		go p.serve(agentIn)

		_, err := p.Open(t.Context(), "/work", "")
		require.NoError(t, err)
		p.prompt(contracts.Message{Text: "go"})
		p.expectOrders("prompt go")
		test(p)
	})
}

func (p *peer) serve(stdin io.Reader) {
	for lines := bufio.NewScanner(stdin); lines.Scan(); {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct{ Prompt []struct{ Text string } }
			Result struct{ Outcome struct{ Outcome string } }
		}
		_ = json.Unmarshal(lines.Bytes(), &m) // A bad frame shows as a strange answer.
		switch m.Method {
		case acp.AgentMethodInitialize, acp.AgentMethodSessionNew:
			_, _ = fmt.Fprintf(p.stdout, `{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":1,"sessionId":"main"}}`+"\n", m.ID)
		case acp.AgentMethodSessionPrompt, acp.AgentMethodSessionCancel, "_session/steering":
			order := path.Base(m.Method)
			for _, block := range m.Params.Prompt {
				order += " " + block.Text
			}
			p.lock.Lock()
			p.orders, p.ids[m.Method] = append(p.orders, order), m.ID
			p.lock.Unlock()
		case "":
			p.lock.Lock()
			p.answers = append(p.answers, fmt.Sprintf("%s %s", m.ID, m.Result.Outcome.Outcome))
			p.lock.Unlock()
		}
	}
}

// send writes the members of a frame, and returns when the driver has handled it.
func (p *peer) send(format string, args ...any) {
	p.t.Helper()
	_, err := fmt.Fprintf(p.stdout, `{"jsonrpc":"2.0",%s}`+"\n", fmt.Sprintf(format, args...))
	require.NoError(p.t, err)
	synctest.Wait()
}

func (p *peer) notify(session, kind string, members ...string) {
	p.t.Helper()
	p.send(`"method":"session/update","params":{"sessionId":%q,"update":{"sessionUpdate":%q,%s}}`, session, kind, strings.Join(members, ","))
}

func (p *peer) say(session, text string, members ...string) {
	p.t.Helper()
	p.notify(session, "agent_message_chunk", append(members, fmt.Sprintf(`"content":{"type":"text","text":%q}`, text))...)
}

func (p *peer) startCall(session, id string, members ...string) {
	p.t.Helper()
	p.notify(session, "tool_call", append(members, fmt.Sprintf(`"toolCallId":%q,"title":%[1]q`, id))...)
}

func (p *peer) endCall(session, id, status string) {
	p.t.Helper()
	p.notify(session, "tool_call_update", fmt.Sprintf(`"toolCallId":%q,"status":%q`, id, status))
}

func (p *peer) setState(parent, session, state, stopReason string) {
	p.t.Helper()
	p.notify(parent, "subagent_update", fmt.Sprintf(`"sessionId":%q,"title":%[1]q,"state":{"state":%q,"stopReason":%q}`, session, state, stopReason))
}

// request asks for permission, with the call's id as the request's.
func (p *peer) request(session, call string) {
	p.t.Helper()
	p.send(`"id":%q,"method":"session/request_permission","params":{"sessionId":%q,"toolCall":{"toolCallId":%[1]q},`+
		`"options":[{"optionId":"y","name":"y","kind":"allow_once"},{"optionId":"n","name":"n","kind":"reject_once"}]}`, call, session)
}

func (p *peer) prompt(m contracts.Message) {
	p.replied, _ = p.Prompt(&m, []acp.ContentBlock{acp.TextBlock(m.Text)})
}

func (p *peer) replyToPrompt() {
	p.t.Helper()
	p.stopFor("end_turn")
}

func (p *peer) stopFor(reason string) {
	p.t.Helper()
	p.respond(acp.AgentMethodSessionPrompt, fmt.Sprintf(`"result":{"stopReason":%q}`, reason))
}

// respond answers the driver's latest request of a method.
func (p *peer) respond(method, member string) {
	p.t.Helper()
	synctest.Wait()
	p.lock.Lock()
	id := p.ids[method]
	p.lock.Unlock()
	p.send(`"id":%s,%s`, id, member)
}

// hasReplied reports whether the run's turn is over.
func (p *peer) hasReplied() bool {
	select {
	case <-p.replied:
		return true
	default:
		return false
	}
}

// expectOrders matches the prompts, steers and cancels since the last call with patterns.
func (p *peer) expectOrders(patterns ...string) {
	p.t.Helper()
	orders := p.take(&p.orders)
	require.Len(p.t, orders, len(patterns))
	for i, pattern := range patterns {
		require.Regexp(p.t, "(?s)^"+pattern, orders[i])
	}
}

// decide answers the first wait.
func (p *peer) decide(result contracts.RequestOutcome) {
	p.Answer(wire.Reply{Wait: 1, Outcome: wire.Outcome{Result: result}})
}

// expect compares the items since the last call.
func (p *peer) expect(lines ...string) {
	p.t.Helper()
	require.Equal(p.t, lines, p.take(&p.lines))
}

func (p *peer) expectAnswers(answers ...string) {
	p.t.Helper()
	require.Equal(p.t, answers, p.take(&p.answers))
}

func (p *peer) take(list *[]string) (taken []string) {
	synctest.Wait()
	p.lock.Lock()
	defer p.lock.Unlock()
	taken, *list = *list, nil
	return taken
}

func (*peer) Ready() {}

func (p *peer) Put(item wire.Item) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.lines = append(p.lines, p.name(item.Sub)+" "+p.tell(item))
}

func (p *peer) name(key string) string {
	if p.names[key] == "" {
		p.names[key] = fmt.Sprint("s", len(p.names))
	}
	return p.names[key]
}

func (p *peer) tell(item wire.Item) string {
	switch {
	case item.Subagent != nil && item.Subagent.Ended != "":
		return "ends " + string(item.Subagent.Ended)
	case item.Subagent != nil:
		return fmt.Sprintf("begins %q under %s", item.Subagent.Title, p.name(item.Subagent.Parent))
	case item.Waiting != nil:
		return fmt.Sprintf("waits (%s): %s", item.Waiting.Cause, item.Waiting.Detail)
	case item.Usage != nil:
		return describeUsage(item.Usage)
	case item.Began:
		return "began"
	case item.Joined:
		return "joined"
	case item.Background != nil:
		return fmt.Sprint("waits for ", item.Background.Commands)
	case item.Session != nil:
		return fmt.Sprintf("is in %s, cleared: %t", item.Session.Session, item.Session.Cleared)
	case item.Declined != nil:
		return "declines " + item.Declined.Text
	case item.Thought != nil:
		return "thinks " + item.Thought.Text
	case item.Text != nil && item.Text.Replaces:
		return "says instead " + item.Text.Text
	case item.Text != nil && item.Text.Begins:
		return "says next " + item.Text.Text
	case item.Text != nil:
		return "says " + item.Text.Text
	case item.Notice != nil:
		return "notes " + item.Notice.Text
	case item.ToolStarted != nil:
		return "calls " + item.ToolStarted.Call
	case item.ToolEnded != nil:
		return fmt.Sprint(item.ToolEnded.Outcome, " ", item.ToolEnded.Call)
	case item.Asked != nil:
		return fmt.Sprintf("asks %d about %s", item.Asked.Wait, item.Asked.Call)
	case item.Withdrawn != 0:
		return fmt.Sprint("withdraws ", item.Withdrawn)
	case item.Task != nil:
		return fmt.Sprint(item.Task.Verb, " ", item.Task.Wait, " ", item.Task.Task)
	case item.Fetched != nil:
		return fmt.Sprint("fetched ", item.Fetched)
	}
	return fmt.Sprintf("%+v", item)
}
