package agents

import (
	"github.com/belay-run/belay/services/execution/internal/preview"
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

	// Peek says what is at some absolute paths, and may read those in plans too. The node
	// sets it once there is a workspace. Without it, a request has the agent's own diffs.
	Peek func(paths []string, plans string) ([]preview.File, error)
}
