// Package policy judges what an agent asks to do.
package policy

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/config"
)

// The decisions.
const (
	Allow = "allow"
	Ask   = "ask"
	Deny  = "deny"
)

// Policy is a set of rules.
type Policy struct{ fallback string }

// Call is a request, and where it comes from.
type Call struct {
	Project, Agent, Workspace string
	contracts.Ask
}

// Verdict is what the policy says of a call.
type Verdict struct {
	Decision, Rule, Reason string
	Forbidden              bool
	Parts                  []Part
}

// Part is the verdict on one command, file or path of a call.
type Part struct{ Text, Decision, Rule string }

// New returns the policy of a configuration.
func New(cfg config.Approval) *Policy { return &Policy{cfg.Default} }

// Judge decides a call.
func (p *Policy) Judge(call Call) Verdict {
	if call.Kind != contracts.KindApproval {
		return Verdict{Decision: Ask, Rule: "default"}
	}
	return Verdict{Decision: p.fallback, Rule: "default"}
}
