package policy

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// modes are in the order of what they allow. The first allows nothing.
var modes = []contracts.Approvals{"", contracts.ApprovalsAsk, contracts.ApprovalsEdits, contracts.ApprovalsAuto}

func exceeds(a, b contracts.Approvals) bool { return slices.Index(modes, a) > slices.Index(modes, b) }

// spares says that the call's mode allows a step about which no rule has anything to say.
func (c Call) spares(s step) bool {
	switch c.Approvals {
	case contracts.ApprovalsAuto:
		return true
	case contracts.ApprovalsEdits:
		return s.onlyReads() && !c.hidesCommand() || s.editsWithin(c.Workspace)
	case contracts.ApprovalsAsk:
		return s.onlyReads() && !c.hidesCommand() && !c.Shell
	}
	return false
}

// hidesCommand finds a command that its agent has called a read or a search, by its own guess.
func (c Call) hidesCommand() bool {
	var input map[string]contracts.Value
	return c.Command == "" && c.Input.Decode(&input) == nil && input["command"] != ""
}

func (s step) onlyReads() bool {
	switch {
	case s.opaque:
		return false
	case s.kind == kindExecute:
		return s.doubt == "" && len(s.env) == 0 && onlyReads(s.words)
	case s.redirect:
		return s.doubt == "" && s.kind == kindRead
	}
	return s.kind == kindRead || s.kind == kindSearch
}

// editsWithin leaves out .git, as what is written there can make `git status` run any program.
func (s step) editsWithin(workspace string) bool {
	if s.file == nil || !s.file.exact || s.doubt != "" || !slices.Contains(changeKinds, s.kind) {
		return false
	}
	name, inside := within(workspace, s.file.text)
	return inside && name != "." && !slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
}
