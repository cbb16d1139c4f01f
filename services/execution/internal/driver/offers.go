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

// followed are the kinds of update that say what an agent offers, and is set to.
var followed = []string{"available_commands_update", "current_mode_update", "config_option_update", "session_info_update"}

// How many bytes each list of an offer may take.
const (
	modelsRoom   = 12 << 10
	commandsRoom = 14 << 10
	wordsRoom    = 2 << 10
	// framing is about what JSON adds to an entry.
	framing = 4
)

// offers keeps what the agent says that it can do, and what it is set to. Its methods
// are called with the agent's lock held.
type offers struct {
	// agent and session are set as a session is being opened, and open once it has its settings.
	agent   *Agent
	session acp.SessionId
	open    bool

	// quit ends the environment.
	quit func(error)

	controls
	commands []contracts.AgentCommand
	// takesUnlisted is set once the agent has taken a model that it does not list.
	takesUnlisted bool
	// current is what was last reported.
	current contracts.Offer
	title   string
}

func (o *offers) follow(a *Agent, session acp.SessionId, kind string, update json.RawMessage) {
	// An agent may speak of a new session before it has said which that is.
	if o.agent == nil || session != o.session && o.session != "" {
		return
	}
	var u struct {
		Title             string
		AvailableCommands []contracts.AgentCommand
	}
	_ = json.Unmarshal(update, &u) // A field of another shape stays empty.
	switch kind {
	case "session_info_update":
		if title := contracts.Abridge(u.Title, contracts.MaxLabel); title != "" && title != o.title && o.open {
			o.title = title
			a.sink.Put(wire.Item{Title: title})
		}
	case "available_commands_update":
		o.commands = o.usable(u.AvailableCommands)
		o.report()
	default:
		o.take(update)
	}
}

// take reads what the agent says that it is set to.
func (o *offers) take(said json.RawMessage) {
	before := o.mode.current
	if o.read(said); o.open && o.mode.current != before {
		o.keepAsking()
	}
	o.report()
}

// keepAsking takes the agent out of a mode in which it may not ask. If it will not
// leave, the environment ends.
func (o *offers) keepAsking() {
	a, mode := o.agent, o.mode.current
	if o.asks(mode) {
		return
	}
	a.notice("The agent went into its mode %q, in which it may not ask. Belay has put it back.", contracts.Abridge(mode, wordLength))
	o.setMode(a.launch.AskMode, func(err error) {
		if err != nil {
			o.quit(fmt.Errorf("the agent went into its mode %q, in which it may not ask, and would not leave it: %w", contracts.Abridge(mode, wordLength), err))
		}
	})
}

func (o *offers) asks(mode string) bool {
	ask := o.agent.launch.AskMode
	return ask == "" || mode == ask || mode == agents.PlanMode
}

// set changes a control, and calls done with the lock held. It fails if the agent takes
// the value, and then shows that it has not.
func (o *offers) set(c *control, value, method string, params map[string]any, done func(error)) {
	a := o.agent
	params["sessionId"] = o.session
	a.conn.Go(method, params, func(result json.RawMessage, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if before := c.current; err == nil {
			c.current = value
			// It may answer with its own name for the value.
			if o.read(result); c.current == before && before != value && c.has(value) {
				err = fmt.Errorf("it stays with %q", contracts.Abridge(before, contracts.MaxLabel))
			}
			o.report()
		}
		done(err)
	})
}

func (o *offers) setOption(c *control, id, value string, done func(error)) {
	o.set(c, value, acp.AgentMethodSessionSetConfigOption, map[string]any{"configId": id, "value": value}, done)
}

func (o *offers) setMode(mode string, done func(error)) {
	method, params := acp.AgentMethodSessionSetMode, map[string]any{"modeId": o.modePrefix + mode}
	if o.mode.option != "" {
		method, params = acp.AgentMethodSessionSetConfigOption, map[string]any{"configId": o.mode.option, "value": o.modePrefix + mode}
	}
	o.set(&o.mode, mode, method, params, done)
}

// setModel tries the usual option on an agent that has said nothing of its models.
func (o *offers) setModel(model string, done func(error)) {
	if o.model.option == "" && len(o.model.values) > 0 {
		o.set(&o.model, model, "session/set_model", map[string]any{"modelId": model}, done)
		return
	}
	o.setOption(&o.model, cmp.Or(o.model.option, "model"), model, done)
}

func (o *offers) setEffort(effort string, done func(error)) {
	o.setOption(&o.effort, o.effort.option, effort, done)
}

// report tells of what has changed since the last report.
func (o *offers) report() {
	if !o.open {
		return
	}
	before, now := o.current, o.offer()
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
	o.publish(now, chose)
}

func (o *offers) publish(offer contracts.Offer, chose contracts.Choice) {
	if !reflect.DeepEqual(o.current, offer) {
		o.current = offer
		o.agent.sink.Put(wire.Item{Offered: &contracts.AgentOffered{Offer: offer}})
	}
	if chose != (contracts.Choice{}) {
		o.agent.sink.Put(wire.Item{Chose: &chose})
	}
}

// offer says what the agent has, by the names that work at its next start.
func (o *offers) offer() contracts.Offer {
	launch := &o.agent.launch
	offer := contracts.Offer{
		Model: whole(o.modelName(o.model.current)), Effort: whole(o.effort.current), Mode: whole(o.mode.current),
		CanPlan: o.mode.has(agents.PlanMode), Commands: o.commands, Barred: launch.Barred,
	}
	models := make([]string, len(o.model.values))
	for i, id := range o.model.values {
		models[i] = o.modelName(id)
	}
	var cut bool
	offer.Models, cut = fit(models, modelsRoom)
	offer.AnyModel = cut || launch.StartsWithModel || o.takesUnlisted
	offer.Efforts, _ = fit(o.effort.values, wordsRoom)
	offer.Modes, _ = fit(slices.DeleteFunc(slices.Clone(o.mode.values), func(mode string) bool { return !o.asks(mode) }), wordsRoom)
	return offer
}

func (o *offers) modelName(id string) string {
	if pattern := o.agent.launch.ModelName; pattern != nil {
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
		} else if room -= len(name) + framing; room < 0 {
			return kept, true
		} else if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept, cut
}
