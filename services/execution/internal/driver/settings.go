package driver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// How many bytes each list of an offer may take.
const (
	modelsRoom   = 12 << 10
	commandsRoom = 14 << 10
	wordsRoom    = 2 << 10
	// framing is about what JSON adds to an entry.
	framing = 4
)

// settings follows what the agent offers and what it is set to, and changes that. It keeps
// the agent in a mode in which it asks, and barred commands away from it.
type settings struct {
	link     *link
	out      *output
	choosing agents.Choosing
	notice   func(format string, args ...any)
	// fail ends the environment.
	fail func(error)

	sessionSettings
}

// sessionSettings start afresh with each session that is asked for.
type sessionSettings struct {
	// session is empty until the agent has named a new one.
	session acp.SessionId
	// configured is set once it has the thread's settings. Nothing is reported before.
	configured bool

	controls
	commands []contracts.AgentCommand
	// takesUnlisted is set once the agent has taken a model that it does not list.
	takesUnlisted bool
	// reported and title are what was last reported.
	reported contracts.Offer
	title    string
}

func (s *settings) isPlanning() bool { return s.mode.current == agents.PlanMode }

// follow takes an update that says what the agent offers, or is set to.
func (s *settings) follow(session acp.SessionId, kind string, update json.RawMessage) {
	// An agent may speak of a new session before it has said which that is.
	if session != s.session && s.session != "" {
		return
	}
	switch kind {
	case "session_info_update":
		title := label(lenient[struct{ Title string }](update).Title)
		if title != "" && title != s.title && s.configured && !s.choosing.EchoesTitle {
			s.title = title
			s.out.put(wire.Item{Title: title})
		}
	case "available_commands_update":
		s.commands = s.usable(lenient[struct{ AvailableCommands []contracts.AgentCommand }](update).AvailableCommands)
		s.report()
	default:
		before := s.mode.current
		s.read(update)
		if s.configured && s.mode.current != before {
			s.keepAsking()
		}
		s.report()
	}
}

// followText takes a piece of a reply in which Gemini tells of its mode, and reports whether it was one.
func (s *settings) followText(session acp.SessionId, text string) bool {
	mode, marked := strings.CutPrefix(text, "[MODE_UPDATE] ")
	if !marked || !s.choosing.ModesInText || !slices.Contains(geminiModes, mode) {
		return false
	}
	s.follow(session, "current_mode_update", json.RawMessage(`{"currentModeId":"`+mode+`"}`))
	return true
}

var geminiModes = []string{"default", "autoEdit", "yolo", agents.PlanMode}

// keepAsking takes the agent out of a mode in which it may not ask. If it will not
// leave, the environment ends.
func (s *settings) keepAsking() {
	if s.asksIn(s.mode.current) {
		return
	}
	went := fmt.Sprintf("went into its mode %q, in which it may not ask", contracts.Abridge(s.mode.current, wordLength))
	s.notice("The agent %s. Belay has put it back.", went)
	s.setMode(s.choosing.AskMode, func(err error) {
		if err != nil {
			s.fail(fmt.Errorf("the agent %s, and would not leave it: %w", went, err))
		}
	})
}

func (s *settings) asksIn(mode string) bool {
	return s.choosing.AskMode == "" || mode == s.choosing.AskMode || mode == agents.PlanMode
}

// set changes a control. It fails if the agent takes the value, and then shows that it has not.
func (s *settings) set(c *control, value, method string, params map[string]any, done func(error)) {
	params["sessionId"] = s.session
	s.link.request(method, params, func(result json.RawMessage, err error) {
		if err == nil {
			before := c.current
			c.current = value
			s.read(result) // It may answer with its own name for the value.
			if c.current == before && before != value && c.has(value) {
				err = fmt.Errorf("it stays with %q", label(before))
			}
			s.report()
		}
		done(err)
	})
}

const setOption = acp.AgentMethodSessionSetConfigOption

func (s *settings) setMode(mode string, done func(error)) {
	id := s.modePrefix + mode
	if s.mode.option == "" {
		s.set(&s.mode, mode, acp.AgentMethodSessionSetMode, map[string]any{"modeId": id}, done)
		return
	}
	s.set(&s.mode, mode, setOption, map[string]any{"configId": s.mode.option, "value": id}, done)
}

// setModel tries the usual option on an agent that has said nothing of its models.
func (s *settings) setModel(model string, done func(error)) {
	if s.model.option == "" && len(s.model.values) > 0 {
		s.set(&s.model, model, "session/set_model", map[string]any{"modelId": model}, done)
		return
	}
	s.set(&s.model, model, setOption, map[string]any{"configId": cmp.Or(s.model.option, "model"), "value": model}, done)
}

func (s *settings) setEffort(effort string, done func(error)) {
	s.set(&s.effort, effort, setOption, map[string]any{"configId": s.effort.option, "value": effort}, done)
}

// report tells of what has changed since the last report.
func (s *settings) report() {
	if !s.configured {
		return
	}
	before, now := s.reported, s.offer()
	var chose contracts.Choice
	if now.Model != before.Model {
		chose.Model = now.Model
	}
	if now.Effort != before.Effort && (now.Effort != "" || before.Effort != contracts.Default) {
		chose.Effort = cmp.Or(now.Effort, contracts.Default)
	}
	if plans := now.Mode == agents.PlanMode; plans != (before.Mode == agents.PlanMode) {
		chose.Plan = &plans
	}
	s.publish(now, chose)
}

// startReporting makes the first report, once the session has the thread's settings.
func (s *settings) startReporting(wantsPlan bool) {
	var chose contracts.Choice
	if s.isPlanning() && !wantsPlan {
		chose.Plan = new(true) // The agent's own settings say so. The next start must not undo that.
	}
	s.configured = true
	s.publish(s.offer(), chose)
	s.keepAsking()
}

func (s *settings) publish(offer contracts.Offer, chose contracts.Choice) {
	if !reflect.DeepEqual(s.reported, offer) {
		s.reported = offer
		s.out.put(wire.Item{Offered: &contracts.AgentOffered{Offer: offer}})
	}
	if chose != (contracts.Choice{}) {
		s.out.put(wire.Item{Chose: &chose})
	}
}

// offer says what the agent has, by the names that work at its next start.
func (s *settings) offer() contracts.Offer {
	offer := contracts.Offer{
		Model: whole(s.modelName(s.model.current)), Effort: whole(s.effort.current), Mode: whole(s.mode.current),
		CanPlan: s.mode.has(agents.PlanMode), Commands: s.commands, Barred: s.choosing.Barred,
	}
	models := make([]string, len(s.model.values))
	for i, id := range s.model.values {
		models[i] = s.modelName(id)
	}
	modes := slices.DeleteFunc(slices.Clone(s.mode.values), func(mode string) bool { return !s.asksIn(mode) })
	var cut bool
	offer.Models, cut = fit(models, modelsRoom)
	offer.AnyModel = cut || s.choosing.StartsWithModel || s.takesUnlisted
	offer.Efforts, _ = fit(s.effort.values, wordsRoom)
	offer.Modes, _ = fit(modes, wordsRoom)
	return offer
}

func (s *settings) modelName(id string) string {
	if pattern := s.choosing.ModelName; pattern != nil {
		return pattern.ReplaceAllString(id, "$1")
	}
	return id
}

// whole drops a name that no message could choose. A part of it would be another name.
func whole(name string) string {
	if len(name) > contracts.MaxLabel || strings.ContainsFunc(name, unicode.IsControl) {
		return ""
	}
	return name
}

// fit returns the first names that fit in room, and whether it has left any out.
func fit(names []string, room int) (kept []string, cut bool) {
	for _, name := range names {
		if whole(name) == "" {
			cut = true
			continue
		}
		room -= len(name) + framing
		if room < 0 {
			return kept, true
		}
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept, cut
}

// usable returns as many of the commands as fit, without those that are barred.
func (s *settings) usable(commands []contracts.AgentCommand) (kept []contracts.AgentCommand) {
	const longestDescription, keys = 120, len(`{"name":"","description":""},`)
	room := commandsRoom
	for _, c := range commands {
		if whole(c.Name) == "" || s.bars(c.Name) != nil {
			continue
		}
		c.Description = contracts.Abridge(c.Description, longestDescription)
		room -= len(c.Name) + len(c.Description) + keys
		if room < 0 {
			break
		}
		kept = append(kept, c)
	}
	return kept
}

func (s *settings) bars(command string) error {
	return contracts.Offer{Barred: s.choosing.Barred}.Bars("/" + command)
}

// admit sees all content before it is sent, and returns a Failure for a command that the agent
// must not be given. Agents look for one in the first block, in the last, or in all joined together.
func (s *settings) admit(content []acp.ContentBlock) error {
	var texts []string
	for _, block := range content {
		if block.Text != nil {
			texts = append(texts, block.Text.Text)
		}
	}
	var command []string
	for _, text := range append([]string{strings.Join(texts, "")}, texts...) {
		command = commandIn(text, s.choosing.DollarCommands)
		if len(command) == 0 {
			continue
		}
		err := s.bars(command[0])
		if shell := s.choosing.InlineShell; err == nil && shell != "" && strings.Contains(text, shell) {
			err = fmt.Errorf("the agent would run what follows %s in a command without asking: "+
				"leave that out, or say it in a plain message", shell)
		}
		if err != nil {
			return &Failure{Cause: contracts.CauseBarred, Text: err.Error()}
		}
	}
	if s.choosing.SilentEffort && len(command) == 2 && command[0] == "effort" {
		s.mirrorEffort(strings.ToLower(command[1]))
	}
	return nil
}

// commandIn returns the words after the slash, or none if text is no command.
func commandIn(text string, dollar bool) []string {
	// To JavaScript, a byte order mark is a space.
	isSpace := func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }
	text = strings.TrimLeftFunc(text, isSpace)
	if !strings.HasPrefix(text, "/") && (!dollar || !strings.HasPrefix(text, "$")) {
		return nil
	}
	return strings.FieldsFunc(text[1:], isSpace)
}

// mirrorEffort does through ACP what the command /effort is about to do, so that the
// agent tells of it.
func (s *settings) mirrorEffort(effort string) {
	if effort == "auto" {
		effort = contracts.Default
	}
	if s.effort.has(effort) {
		s.setEffort(effort, func(error) {}) // The command will say what is wrong.
	}
}

// A control is one thing that a session can be set to: its model, its effort or its mode.
type control struct {
	// option is the id of its configuration option. It is empty if the agent has none,
	// and is set by a method of its own or not at all.
	option  string
	current string
	values  []string
}

func (c control) has(value string) bool { return slices.Contains(c.values, value) }

// controls are those of one session, in the agent's own words.
type controls struct {
	model, effort, mode control
	// modePrefix has been taken off the id of each mode.
	modePrefix string
}

// wellKnownMode begins the ids that GitHub Copilot gives its modes, such as "…#plan".
const wellKnownMode = "https://agentclientprotocol.com/protocol/session-modes#"

// shortenModes gives those the names that other agents use.
func (cs *controls) shortenModes() {
	cs.mode.current = strings.TrimPrefix(cs.mode.current, wellKnownMode)
	for i, id := range cs.mode.values {
		if name, long := strings.CutPrefix(id, wellKnownMode); long {
			cs.mode.values[i], cs.modePrefix = name, wellKnownMode
		}
	}
}

// read takes what it finds in an answer about a session, or in an update. What has
// another shape is left out, as an agent may have options of any type.
func (cs *controls) read(said json.RawMessage) {
	var s struct {
		ConfigOptions []struct {
			ID, Category, CurrentValue string
			// Options are values, or groups of them.
			Options []struct {
				Value   string
				Options []struct{ Value string }
			}
		}
		Models *struct {
			CurrentModelID  string
			AvailableModels []struct{ ModelID string }
		}
		Modes *struct {
			CurrentModeID  string
			AvailableModes []struct{ ID string }
		}
		CurrentModeID string
	}
	_ = json.Unmarshal(said, &s)
	defer cs.shortenModes()

	if s.Models != nil {
		cs.model = control{current: s.Models.CurrentModelID}
		for _, m := range s.Models.AvailableModels {
			cs.model.values = append(cs.model.values, m.ModelID)
		}
	}
	if s.Modes != nil {
		cs.mode = control{current: s.Modes.CurrentModeID}
		for _, m := range s.Modes.AvailableModes {
			cs.mode.values = append(cs.mode.values, m.ID)
		}
	}
	cs.mode.current = cmp.Or(s.CurrentModeID, cs.mode.current)
	if s.ConfigOptions == nil {
		return
	}
	// The list is complete, and another model may have no effort.
	cs.effort = control{}
	var planning *control
	// The first of a category is the main one.
	for _, o := range slices.Backward(s.ConfigOptions) {
		c := control{option: o.ID, current: o.CurrentValue}
		for _, choice := range o.Options {
			if choice.Value != "" {
				c.values = append(c.values, choice.Value)
			}
			for _, member := range choice.Options {
				c.values = append(c.values, member.Value)
			}
		}
		switch {
		case o.Category == "model", o.ID == "model":
			cs.model = c
		case o.Category == "thought_level", o.ID == "effort", o.ID == "reasoning_effort":
			cs.effort = c
		case o.Category == "mode", o.ID == "mode":
			cs.mode = c
		case o.Category == "collaboration_mode":
			planning = &c
		}
	}
	// Codex plans by an option of its own. What it calls its mode is a sandbox.
	cs.mode = *cmp.Or(planning, &cs.mode)
}
