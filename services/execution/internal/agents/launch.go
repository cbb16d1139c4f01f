package agents

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// Launch says how to start an agent and set up its sessions.
type Launch struct {
	Path string
	// Args includes argv[0].
	Args []string
	// Env is the whole environment.
	Env []string
	// SessionMeta is the _meta of session/new, session/resume and session/load.
	SessionMeta map[string]any
	// Identity is the program that must answer the handshake.
	Identity Identity
	// FilesHideImages is set if the agent drops the images of a prompt that also
	// has a resource or a link.
	FilesHideImages bool
	// Login is a sentence to show when the agent says it needs authentication.
	Login string
	// BatchApprovals is set if the agent starts none of its parallel calls
	// until all of them are answered.
	BatchApprovals bool
	// ProgressMeansDescribed is set if the agent calls a call in progress when it
	// has its whole input. That may be just after it asks, and long before it runs.
	ProgressMeansDescribed bool
	// ToolServer is declared with each session, unless the preset has done so otherwise.
	ToolServer *ToolServer
	// AsksAboutTools is set if the agent cannot be made to ask about all MCP tools but that
	// server's. It names the server in each request, and the driver allows those calls.
	AsksAboutTools bool
	// Hook is set if the agent asks by way of one.
	Hook *Hook
	// ToolTimeout is how long the agent waits for that server to answer a call.
	ToolTimeout time.Duration
	// Secrets are the values in Env that no event may show.
	Secrets []string
	// Sessions says where the agent keeps them in the user's HOME, and Carry how one gets into a thread's.
	Sessions sessions.Layout
	Carry    sessions.Carry
	// Notices are for the thread, once the agent has started.
	Notices []string
	// Furniture is what a thread's own HOME has of the user's.
	Furniture home.Furniture
	// Models are what the proxy must know of the agent's providers.
	Models proxy.Models
	// enter adds what depends on the workspace. It may be nil.
	enter func(l *Launch, workspace string)

	Choosing
	Reporting
	Turns
	Showing
}

// Sandbox is what a launch must know of the walls around it.
type Sandbox struct {
	// Home is the thread's own HOME, at the path that the agent sees.
	Home string
	// Proxy is the address of Belay's, such as http://127.0.0.1:3128.
	Proxy string
}

// In returns the launch for a workspace, which is not known when it is first made.
func (l Launch) In(workspace string) Launch {
	if l.enter != nil {
		l.Args = slices.Clone(l.Args)
		l.enter(&l, workspace)
	}
	return l
}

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
	// EchoesTitle is set if what the agent calls its title is only its first prompt.
	EchoesTitle bool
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

// Reporting is how an agent tells of its usage, and of its troubles with its model.
type Reporting struct {
	Tokens, Cost contracts.Coverage
	// Counted is the coverage of tokens with the proxy's count, if that is better.
	Counted contracts.Coverage
	// Seen returns what the proxy has counted. The node sets it.
	Seen func() contracts.Usage
	// TotalOmitsThoughts is set if the total of its tokens leaves out those for reasoning.
	TotalOmitsThoughts bool
	// CountsEachCall is set if the tokens in its answer to a prompt have been reported before.
	CountsEachCall bool

	// Patience is how long a turn is silent before it is said to wait on its model. It
	// is 0 for an agent that has none.
	Patience time.Duration
	// RetryThought matches a thought that says that a call of the model has failed and is
	// tried again. The first group is the reason.
	RetryThought *regexp.Regexp

	// MaxTokensIsContext is set if it gives that stop reason for a full context.
	MaxTokensIsContext bool
	// OutputCap is the most tokens that it asks a model for, if it does not say when a
	// reply is cut off there. A model with a limit of its own goes unnoticed.
	OutputCap int64
	// ForgetsFailedPrompt is set if a prompt leaves its conversation when the first call
	// of the model fails.
	ForgetsFailedPrompt bool
}

// usualPatience is that of every agent that has a model.
const usualPatience = 10 * time.Second

// Turns is how an agent's turns begin, and go on after a denial.
type Turns struct {
	// Denials is how the model comes to hear why a call was denied.
	Denials Telling
	// SaysCleared begins the agent's answer to a command that has started a new
	// conversation, if that is all that it says of it.
	SaysCleared string
}

// Telling is a way to give a model the reason for a denial. ACP's answer to a
// request for permission has no place for one.
type Telling int

const (
	// TellAfterTurn sends another prompt once the turn is over. That suits any agent,
	// and is at once for one whose turn ends with the denial.
	TellAfterTurn Telling = iota
	// TellBySteer steers the turn as soon as none of its calls is open.
	TellBySteer
	// TellByCancel cancels the turn, which would go on, and then sends another prompt.
	TellByCancel
	// TellNothing is for an agent that has no model.
	TellNothing
)

// Showing is how an agent describes the calls that it asks about.
type Showing struct {
	Dialect preview.Dialect
	// Kinds are the true kinds of the tools that the agent gives another, by their names.
	// Rules about commands and edits would otherwise miss them.
	Kinds map[string]string
	// DirArgument is the argument that moves a command from the workspace to another folder.
	// A model may add others that look like it, and that the tool ignores.
	DirArgument string
	// PlanTool is the tool that asks to carry out a plan, which is in its input.
	PlanTool string
	// PlanTitle begins the title of such a call, if the path of the plan's file follows.
	// That lies in the workspace, or in the folder Plans.
	PlanTitle, Plans string
	// PlanOption allows a plan and keeps the agent asking, where it has several options to allow once.
	PlanOption string
	// Shell marks the shell agent, whose commands are asked about even if they only read.
	Shell bool

	// Peek says what is at some absolute paths, and may read those in plans too. The node
	// sets it once there is a workspace. Without it, a request has the agent's own diffs.
	Peek func(paths []string, plans string) ([]preview.File, error)
}

// ToolServer is an MCP server that the agent starts as a child process.
type ToolServer struct {
	Name, Command string
	Args          []string
	// Secret must be in its environment, as SecretName.
	SecretName, Secret string
	// Tools are the names of all that it offers.
	Tools []string
	// HookArgs make Command a PreToolUse hook that asks the node. That needs Secret too.
	HookArgs []string
}

// Hook is a command that an agent runs before each call.
type Hook struct {
	// Command is as the agent lists it.
	Command string
	// Free are the tools that need no approval.
	Free []string
}

const (
	// usualToolTimeout is that of most MCP clients.
	usualToolTimeout = time.Minute
	// longestToolTimeout stays under 2³¹ ms, beyond which a JavaScript timer fires at once.
	longestToolTimeout = 24 * 24 * time.Hour
)

// toolNames spells each tool as an agent does, from the server's name and its
// own. A pattern would also match the tools of a server named belay__x.
func (s *ToolServer) toolNames(format string) []string {
	names := make([]string, len(s.Tools))
	for i, tool := range s.Tools {
		names[i] = fmt.Sprintf(format, s.Name, tool)
	}
	return names
}

// Identity is the program that a preset knows how to make ask. Another that has the
// same file name would ignore the preset's arguments, and act unasked.
type Identity struct {
	// Name is what the program calls itself in the handshake. It is empty if any will do.
	Name string
	// Package is the one on npm, with the version that Belay is tested with.
	Package string
}

// Verify refuses another program, an older version, and another major version. Later
// versions pass, as agents update themselves. An entry's own command is held to the
// same: a wrapper passes the handshake on.
func (id Identity) Verify(name, version string) error {
	if id.Name == "" {
		return nil
	}
	tested := id.Package[strings.LastIndexByte(id.Package, '@')+1:]
	have, want := "v"+strings.TrimPrefix(version, "v"), "v"+tested
	if name == id.Name && semver.Major(have) == semver.Major(want) && semver.Compare(have, want) >= 0 {
		return nil
	}
	found := "does not say what it is"
	if name != "" {
		found = fmt.Sprintf("is %q, version %q",
			contracts.Abridge(name, contracts.MaxLabel), contracts.Abridge(version, contracts.MaxLabel))
	}
	return fmt.Errorf("its program %s, and Belay can make only %s %s or a later %s.x ask before it acts: "+
		"remove that program and run `npm install -g %s`, or give the path of the right one as the agent's `command`",
		found, id.Name, tested, strings.TrimPrefix(semver.Major(want), "v"), id.Package)
}
