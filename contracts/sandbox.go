package contracts

import "slices"

// Wall is one of the things that keep an environment from the rest of its machine.
type Wall string

// The walls.
const (
	// WallFiles leaves it its workspace, a HOME and a /tmp of its own to write, and the system to read.
	WallFiles Wall = "files"
	// WallNetwork leaves it a loopback of its own, and Belay's proxy.
	WallNetwork Wall = "network"
	// WallResources bounds its memory and its processes.
	WallResources Wall = "resources"
)

// AllWalls are those of a whole sandbox.
var AllWalls = []Wall{WallFiles, WallNetwork, WallResources}

// Sandbox says which walls an environment has.
type Sandbox struct {
	Walls []Wall `json:"walls,omitempty"`
	// Unwalled is set if a wall is missing. It says what the agent can then reach, why, and how to mend that.
	Unwalled string `json:"unwalled,omitempty"`
}

// Has reports whether the wall stands.
func (s Sandbox) Has(wall Wall) bool { return slices.Contains(s.Walls, wall) }

// Whole reports whether every wall stands. Only then does Approvals spare a question.
func (s Sandbox) Whole() bool {
	return !slices.ContainsFunc(AllWalls, func(wall Wall) bool { return !s.Has(wall) })
}

// Approvals says how much a thread asks inside a whole sandbox. Deny and ask rules, a default
// of deny, plans and new hosts count whichever it is.
type Approvals string

// The choices, from the one that asks most.
const (
	// ApprovalsAsk is the default. It allows what only reads, except for the shell agent.
	ApprovalsAsk Approvals = "ask"
	// ApprovalsEdits also allows edits in the workspace.
	ApprovalsEdits Approvals = "edits"
	// ApprovalsAuto allows everything.
	ApprovalsAuto Approvals = "auto"
)

// AllApprovals are the choices, in that order.
var AllApprovals = []Approvals{ApprovalsAsk, ApprovalsEdits, ApprovalsAuto}

// AtMost returns whichever of a and most asks more. No choice at all counts as the default.
func (a Approvals) AtMost(most Approvals) Approvals {
	if max(slices.Index(AllApprovals, most), 0) < slices.Index(AllApprovals, a) {
		return most
	}
	return a
}

// SandboxBlocked says that a wall has stopped something, in a run or between two.
type SandboxBlocked struct {
	event
	Wall Wall `json:"wall"`
	// Detail names the wall, what it stopped, and the setting that opens it.
	Detail string `json:"detail"`
}
