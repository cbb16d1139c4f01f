package wording

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

// LeftRunning goes before the processes that a teardown has ended.
const LeftRunning = "ended what the agent had left running"

// Weakness names the walls that are missing. It is empty for a whole sandbox, and for an
// environment of a release that had none.
func Weakness(s *contracts.Sandbox) string {
	if s == nil || s.Unwalled == "" {
		return ""
	}
	var missing []string
	for _, wall := range contracts.AllWalls {
		if !s.Has(wall) {
			missing = append(missing, string(wall))
		}
	}
	switch len(missing) {
	case 0:
		return "the sandbox is weaker than usual"
	case 1:
		return "the sandbox lacks its " + missing[0] + " wall"
	case len(contracts.AllWalls):
		return "there is no sandbox"
	}
	return "the sandbox lacks its " + strings.Join(missing, " and ") + " walls"
}

// InVain says that a choice to ask less does not count in a sandbox, or is empty if it does.
func InVain(chosen contracts.Approvals, s *contracts.Sandbox) string {
	if chosen == "" || chosen == contracts.ApprovalsAsk || Weakness(s) == "" || s.Whole() {
		return ""
	}
	return "approvals " + string(chosen) + " does not count"
}

// Reach says what a remembered allow of a request would cover. It is empty if there can be none.
func Reach(r contracts.Request) string {
	switch {
	case r.Kind != contracts.KindApproval || r.Plan != "":
		return ""
	case r.Prefix != "" || r.Host != "":
		return Beyond(r.Prefix, r.Host)
	case r.Fingerprint != "":
		return "this exact call"
	}
	return ""
}

// Beyond says what a grant covers, if that is more than one exact call.
func Beyond(prefix, host string) string {
	switch {
	case prefix != "":
		return "commands that start with `" + prefix + "`"
	case host != "":
		return "connections to " + host
	}
	return ""
}
