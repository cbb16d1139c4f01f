package agents

import (
	"regexp"

	"github.com/belay-run/belay/contracts"
)

// Choosing is how an agent is given a thread's settings, and what it must not be given.
type Choosing struct {
	// Chosen are the thread's own settings. Model is the thread's, or else the entry's.
	Chosen contracts.Settings
	Model  string
	// StartsWithModel is set if the launch has chosen that model already. The agent then
	// passes any name on to its provider, whether it lists that name or not.
	StartsWithModel bool
	// MayIgnoreModel is set if such an agent goes back to the model of a session that it restores.
	MayIgnoreModel bool
	// Reverts is set if the thread has taken back a model or an effort, which its session may still have.
	Reverts bool
	// ModelName matches an agent's ids of models, if it takes only their first group at its start.
	ModelName *regexp.Regexp
	// NoModel is the model that the agent claims to use when it has no login.
	NoModel string

	// AskMode is the one mode, besides PlanMode, in which the agent is known to ask.
	// It is empty if Belay knows nothing of the agent's modes.
	AskMode string
	// ModesInText is set if the agent tells of a new mode in a chunk of its reply, as Gemini does.
	ModesInText bool
	// SilentEffort is set if the agent has a command /effort, and does not say what that changes.
	SilentEffort bool

	// Barred are the commands that reach past a thread or its approvals, with their aliases.
	Barred []string
	// DollarCommands is set if a command may start with a dollar sign, in place of the slash.
	DollarCommands bool
	// InlineShell starts a part of a command's arguments that the agent runs without asking.
	InlineShell string
}

// PlanMode is the mode in which an agent plans. ACP does not fix the name, but agents agree on it.
const PlanMode = "plan"

// loginCommands change the login that all threads of a node share.
var loginCommands = []string{"login", "logout"}

// UnsupportedError says that a thread has chosen what no launch can give it.
type UnsupportedError struct{ error }
