package driver

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// settable is an agent with the models "small" and "large", of which the second has efforts.
type settable struct {
	*Agent
	t      *testing.T
	stdout io.Writer

	lock                sync.Mutex
	model, effort, mode string
	// prefix begins the id of each mode.
	prefix string
	// stuck makes it refuse all changes.
	stuck bool
	// told has a line for each change that it was asked for, and each answer to its requests.
	told  []string
	items []wire.Item
	quit  error
}

func withSettable(t *testing.T, choosing agents.Choosing, test func(s *settable)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		agentIn, stdin := io.Pipe()
		stdout, agentOut := io.Pipe()
		defer agentIn.Close()
		defer agentOut.Close()
		s := &settable{t: t, stdout: agentOut, model: "small", effort: "low", mode: "yolo"}
		choosing.Chosen.Agent = "it"
		s.Agent = Start(agents.Launch{Choosing: choosing}, stdin, stdout, s, func(err error) { s.change(func() { s.quit = err }) })
		go s.serve(agentIn)
		test(s)
	})
}

func (s *settable) change(do func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	do()
}

func (s *settable) Put(item wire.Item) { s.change(func() { s.items = append(s.items, item) }) }
func (*settable) Ready()               {}

func (s *settable) options() string {
	effort := ""
	if s.model == "large" {
		effort = fmt.Sprintf(`{"id":"e","category":"thought_level","currentValue":%q,"options":[{"value":"low"},{"value":"high"}]},`, s.effort)
	}
	return fmt.Sprintf(`"configOptions":[{"id":"fast","type":"boolean","currentValue":true},%s`+
		`{"id":"m","category":"model","currentValue":%q,"options":[{"group":"g","options":[{"value":"small"},{"value":"large"}]}]},`+
		`{"id":"mode","currentValue":%q,"options":[{"value":"%[4]sdefault"},{"value":"%[4]splan"},{"value":"%[4]syolo"}]}]`, effort, s.model, s.mode, s.prefix)
}

func (s *settable) serve(stdin io.Reader) {
	for lines := bufio.NewScanner(stdin); lines.Scan(); {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct{ ConfigID, Value string }
			Result struct{ Outcome struct{ OptionID string } }
		}
		_ = json.Unmarshal(lines.Bytes(), &m) // A bad frame shows as a missing answer.
		var answer string
		s.change(func() {
			switch m.Method {
			case "":
				s.told = append(s.told, "answer "+m.Result.Outcome.OptionID)
				return
			case acp.AgentMethodSessionPrompt:
				return
			case acp.AgentMethodSessionSetConfigOption:
				s.told = append(s.told, m.Params.ConfigID+"="+m.Params.Value)
				if s.stuck || m.Params.Value == "huge" {
					answer = `"error":{"code":-32602,"message":"no"}`
					return
				}
				*map[string]*string{"m": &s.model, "e": &s.effort, "mode": &s.mode}[m.Params.ConfigID] = m.Params.Value
			}
			answer = `"result":{"protocolVersion":1,"agentCapabilities":{"loadSession":true},"sessionId":"main",` + s.options() + "}"
		})
		if answer != "" {
			_, _ = fmt.Fprintf(s.stdout, `{"jsonrpc":"2.0","id":%s,%s}`+"\n", m.ID, answer)
		}
	}
}

func (s *settable) open(earlier string) error {
	_, err := s.Open(s.t.Context(), "/work", earlier)
	return err
}

func (s *settable) send(format string, args ...any) {
	_, err := fmt.Fprintf(s.stdout, `{"jsonrpc":"2.0",%s}`+"\n", fmt.Sprintf(format, args...))
	require.NoError(s.t, err)
	synctest.Wait()
}

func (s *settable) update(session, kind, members string) {
	s.send(`"method":"session/update","params":{"sessionId":%q,"update":{"sessionUpdate":%q,%s}}`, session, kind, members)
}

// switchTo changes the agent, which says so.
func (s *settable) switchTo(setting *string, value string) {
	var options string
	s.change(func() { *setting = value; options = s.options() })
	s.update("main", "config_option_update", options)
}

// reported returns the latest offer, and the choices and titles since the last call.
func (s *settable) reported() (offer contracts.Offer, changes []string) {
	synctest.Wait()
	s.change(func() {
		for _, item := range s.items {
			if item.Chose != nil {
				text, _ := json.Marshal(item.Chose)
				changes = append(changes, string(text))
			} else if item.Title != "" {
				changes = append(changes, item.Title)
			} else if item.Offered != nil {
				offer = item.Offered.Offer
			}
		}
		s.items = nil
	})
	return offer, changes
}

func TestSettingsAreGivenToNewAndRestoredSessions(t *testing.T) {
	for _, earlier := range []string{"", "main"} {
		chosen := contracts.Settings{Model: "large", Effort: "high", Plan: true}
		withSettable(t, agents.Choosing{Chosen: chosen, Model: "large", AskMode: "default"}, func(s *settable) {
			require.NoError(t, s.open(earlier))
			offer, changes := s.reported()
			assert.Equal(t, []string{"m=large", "e=high", "mode=default", "mode=plan"}, s.told)
			assert.Empty(t, changes)
			assert.Equal(t, contracts.Offer{
				Model: "large", Effort: "high", Mode: "plan", CanPlan: true,
				Models: []string{"small", "large"}, Efforts: []string{"low", "high"}, Modes: []string{"default", "plan"},
			}, offer)
		})
	}
}

func TestWhatAnAgentLacksIsRefusedWithItsChoices(t *testing.T) {
	for _, tc := range []struct {
		choosing agents.Choosing
		cause    contracts.Cause
		want     string
	}{
		{agents.Choosing{Chosen: contracts.Settings{Model: "huge"}, Model: "huge"}, contracts.CauseUnsupported, `agent it has no model "huge": choose one of small`},
		{agents.Choosing{Model: "huge"}, "", "correct the `model` of its entry in the node's configuration: agent it has no model"},
		{agents.Choosing{Chosen: contracts.Settings{Effort: "high"}}, contracts.CauseUnsupported, "it offers no choice"},
		{agents.Choosing{Chosen: contracts.Settings{Effort: "max"}, Model: "large"}, contracts.CauseUnsupported, "choose one of low"},
	} {
		withSettable(t, tc.choosing, func(s *settable) {
			err := s.open("")
			require.ErrorContains(t, err, tc.want)
			assert.Equal(t, tc.cause, FailureOf(err).Cause)
		})
	}
}

func TestAnAgentMayTakeAModelThatItDoesNotList(t *testing.T) {
	withSettable(t, agents.Choosing{Model: "private"}, func(s *settable) {
		require.NoError(t, s.open(""))
		offer, _ := s.reported()
		assert.Equal(t, "private", offer.Model)
		assert.True(t, offer.AnyModel)
	})
}

func TestAnAgentWithoutAPresetLeavesOnlyAPlanThatItsThreadHasLeft(t *testing.T) {
	for earlier, want := range map[string][]string{"": {`{"plan":true}`}, "main": nil} {
		withSettable(t, agents.Choosing{}, func(s *settable) {
			s.change(func() { s.mode = "plan" })
			require.NoError(t, s.open(earlier))
			offer, changes := s.reported()
			assert.Equal(t, want, changes)
			assert.Equal(t, earlier == "", offer.Mode == "plan")
		})
	}
}

func TestAPlanModeMayHaveALongID(t *testing.T) {
	withSettable(t, agents.Choosing{Chosen: contracts.Settings{Plan: true}}, func(s *settable) {
		s.change(func() { s.prefix, s.mode = wellKnownMode, wellKnownMode+"default" })
		require.NoError(t, s.open(""))
		offer, _ := s.reported()
		assert.Equal(t, []string{wellKnownMode + "plan", "plan"}, []string{s.mode, offer.Mode})
	})
}

func TestWhatAnAgentChangesByItselfIsFollowed(t *testing.T) {
	withSettable(t, agents.Choosing{AskMode: "default", ModesInText: true}, func(s *settable) {
		require.NoError(t, s.open(""))
		s.switchTo(&s.model, "small")
		s.switchTo(&s.model, "large")
		s.switchTo(&s.model, "small")
		s.update("main", "current_mode_update", `"currentModeId":"plan"`)
		s.update("child", "current_mode_update", `"currentModeId":"default"`)
		s.update("child", "session_info_update", `"title":"Its part"`)
		s.update("main", "session_info_update", `"title":"The whole"`)
		s.update("main", "agent_message_chunk", `"content":{"type":"text","text":"[MODE_UPDATE] default"}`)
		_, changes := s.reported()
		assert.Equal(t, []string{
			`{"model":"large","effort":"low"}`, `{"model":"small","effort":"default"}`, `{"plan":true}`, "The whole", `{"plan":false}`,
		}, changes)
	})
}

func TestAnAgentThatWouldStopAskingIsPutBackOrEnded(t *testing.T) {
	withSettable(t, agents.Choosing{AskMode: "default"}, func(s *settable) {
		require.NoError(t, s.open(""))
		s.switchTo(&s.mode, "yolo")
		offer, changes := s.reported()
		assert.Equal(t, []string{"default", "default"}, []string{s.mode, offer.Mode})
		assert.Empty(t, changes)
		require.NoError(t, s.quit)

		s.change(func() { s.stuck = true })
		s.switchTo(&s.mode, "yolo")
		assert.ErrorContains(t, s.quit, `its mode "yolo", in which it may not ask, and would not leave it`)
	})
}

func TestAPlanEditsNothingInTheWorkspace(t *testing.T) {
	withSettable(t, agents.Choosing{Chosen: contracts.Settings{Plan: true}}, func(s *settable) {
		require.NoError(t, s.open(""))
		s.Prompt(nil, []acp.ContentBlock{acp.TextBlock("go")})
		for _, path := range []string{"/work/a", "/elsewhere/../work/b", "c", "/workshop/plan.md"} {
			s.send(`"id":%q,"method":"session/request_permission","params":{"sessionId":"main","toolCall":{"toolCallId":%[1]q,"kind":"edit",`+
				`"locations":[{"path":%[1]q}]},"options":[{"optionId":"n","name":"n","kind":"reject_once"}]}`, path)
		}
		var asked []string
		for _, item := range s.items {
			if item.Asked != nil {
				asked = append(asked, item.Asked.Call)
			}
		}
		assert.Equal(t, []string{"/workshop/plan.md"}, asked)
		assert.Equal(t, []string{"mode=plan", "answer n", "answer n", "answer n"}, s.told)
	})
}

func TestAnOfferIsBounded(t *testing.T) {
	withSettable(t, agents.Choosing{Barred: []string{"logout"}}, func(s *settable) {
		require.NoError(t, s.open(""))
		var values, commands []string
		for i := range 3000 {
			values = append(values, fmt.Sprintf(`{"value":"name-%d"}`, i))
			commands = append(commands, fmt.Sprintf(`{"name":"name-%d","description":%q}`, i, strings.Repeat("x", 200)))
		}
		s.update("main", "available_commands_update", `"availableCommands":[{"name":"logout"},`+strings.Join(commands, ",")+"]")
		s.update("main", "config_option_update", fmt.Sprintf(`"configOptions":[{"id":"model","options":[%s]},{"id":"effort","options":[%[1]s]},{"id":"mode","options":[%[1]s]}]`, strings.Join(values, ",")))
		offer, _ := s.reported()
		encoded, err := json.Marshal(offer)
		require.NoError(t, err)
		assert.Less(t, len(encoded), 32<<10)
		assert.True(t, offer.AnyModel)
		assert.Equal(t, "name-0", offer.Commands[0].Name)
	})
}

func TestABarredCommandIsFoundWhereverAnAgentWouldFindIt(t *testing.T) {
	withSettable(t, agents.Choosing{Barred: []string{"logout"}, DollarCommands: true, InlineShell: "!`"}, func(s *settable) {
		require.NoError(t, s.open(""))
		for prompt, barred := range map[string]bool{
			"/logout": true, "\n /LogOut now": true, "\uFEFF/logout\uFEFFx": true, "/" + strings.Repeat(" ", 5000) + "logout": true, "$logout": true,
			"a transcript|/logout": true, "/logout|a file": true, "/log|out": true, "/init !`touch x`": true,
			"/logouts": false, "what does /logout do?": false, "/": false, "is !`x` a macro?": false,
		} {
			var content []acp.ContentBlock
			for text := range strings.SplitSeq(prompt, "|") {
				content = append(content, acp.TextBlock(text))
			}
			assert.Equal(t, barred, FailureOf(s.settings.admit(content)).Cause == contracts.CauseBarred, "%.40q", prompt)
		}
	})
}
