package contracts

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Settings say which agent has a thread, and how it works. An empty Model or Effort
// is the default of the agent's entry, or else of the agent.
type Settings struct {
	Agent  string `json:"agent"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	// Plan is set while the agent is to plan, and change nothing.
	Plan bool `json:"plan,omitempty"`
}

// Settings returns those of a thread with this setup, in plan mode or not.
func (s Setup) Settings(plan bool) Settings {
	return Settings{Agent: s.Agent, Model: s.Model, Effort: s.Effort, Plan: plan}
}

// Choice is a change to Settings. What it leaves out stays as it is.
type Choice struct {
	Agent  string `json:"agent,omitempty"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Plan   *bool  `json:"plan,omitempty"`
}

// Default takes an earlier choice back, as the Model or the Effort of a Choice.
const Default = "default"

// With returns s after a choice, which may be nil. Models and efforts are an agent's
// own, so another agent starts without them.
func (s Settings) With(c *Choice) Settings {
	if c == nil {
		return s
	}
	if c.Agent != "" && c.Agent != s.Agent {
		s = Settings{Agent: c.Agent, Plan: s.Plan}
	}
	s.Model, s.Effort = chosen(c.Model, s.Model), chosen(c.Effort, s.Effort)
	if c.Plan != nil {
		s.Plan = *c.Plan
	}
	return s
}

func chosen(next, earlier string) string {
	if next == Default {
		return ""
	}
	return cmp.Or(next, earlier)
}

// ThreadConfigured gives a thread new Settings: those of the message that is about
// to run, those that its agent has switched to, or after a refusal the earlier ones.
type ThreadConfigured struct {
	event
	Settings
	// Reason is set unless a message chose them.
	Reason string `json:"reason,omitempty"`
}

// ThreadTitled takes the agent's title for a thread that was given none.
type ThreadTitled struct {
	event
	Title string `json:"title"`
}

// Offer is what an agent says that it can do, in its own words.
type Offer struct {
	// Model, Effort and Mode are those in use.
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Mode   string `json:"mode,omitempty"`

	Models []string `json:"models,omitempty"`
	// AnyModel is set if Models is not complete, and only the provider can judge a name.
	AnyModel bool `json:"any_model,omitempty"`
	// Efforts are those of the model in use.
	Efforts []string `json:"efforts,omitempty"`
	Modes   []string `json:"modes,omitempty"`
	CanPlan bool     `json:"can_plan,omitempty"`

	// Commands are used by starting a message with a slash and the name.
	Commands []AgentCommand `json:"commands,omitempty"`
	// Barred are the names of the commands that Belay does not pass on, as they would
	// reach past the thread or its approvals.
	Barred []string `json:"barred,omitempty"`
}

// AgentCommand is one of an agent's own commands.
type AgentCommand struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

// AgentOffered replaces what a thread's agent offers.
type AgentOffered struct {
	event
	Offer
}

// Equal reports whether both offer the same.
func (o Offer) Equal(other Offer) bool { return reflect.DeepEqual(o, other) }

// Lacks says which of the settings the agent does not have, and what it has instead.
// It returns nil if it has them all.
func (o Offer) Lacks(s Settings) error {
	switch {
	case s.Model != "" && !o.AnyModel && !slices.Contains(o.Models, s.Model):
		return fmt.Errorf("agent %s has no model %q: %s", s.Agent, s.Model, Choices("model", o.Models))
	case s.Effort != "" && !slices.Contains(o.Efforts, s.Effort):
		return fmt.Errorf("agent %s has no effort %q with this model: %s", s.Agent, s.Effort, Choices("effort", o.Efforts))
	case s.Plan && !o.CanPlan:
		return fmt.Errorf("agent %s has no plan mode (its modes: %s): leave plan out, or choose another agent", s.Agent, cmp.Or(list(o.Modes), "none"))
	}
	return nil
}

// Choices is the remedy for a wrong model or effort, in words.
func Choices(what string, names []string) string {
	if len(names) == 0 {
		return "it offers no choice, so leave the " + what + " out"
	}
	return "choose one of " + Abridge(list(names), MaxReason/2)
}

// Bars says why a message is not for the agent, or returns nil if it is.
func (o Offer) Bars(text string) error {
	name, isCommand := strings.CutPrefix(strings.TrimSpace(text), "/")
	words := strings.Fields(Abridge(name, MaxLabel))
	if isCommand && len(words) > 0 && slices.Contains(o.Barred, strings.ToLower(words[0])) {
		return fmt.Errorf("the command /%s would reach past this thread or its approvals: do that on the node, with the agent's own program", words[0])
	}
	return nil
}
