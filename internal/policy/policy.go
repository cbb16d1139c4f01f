package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// The decisions.
const (
	Allow = "allow"
	Ask   = "ask"
	Deny  = "deny"
)

// Default is the Rule of a verdict that no rule made.
const Default = "default"

// maxText bounds what a verdict repeats of a call or of the rules.
const maxText = 200

var strictness = map[string]int{Allow: 0, Ask: 1, Deny: 2}

// Policy is a set of rules. It is safe for concurrent use.
type Policy struct {
	rules    []rule
	fallback string
}

// Call is a request, and where it comes from.
type Call struct {
	Project, Agent string
	// Workspace is the absolute path of the thread's folder.
	Workspace string
	contracts.Ask
}

// Verdict is what the policy says of a call.
type Verdict struct {
	Decision string `json:"decision"`
	// Rule names the rule that decided, or all those that an allow needed.
	Rule   string `json:"rule"`
	Reason string `json:"reason,omitempty"`
	// Forbidden says that a deny rule matched, which no grant may override.
	Forbidden bool   `json:"forbidden"`
	Parts     []Part `json:"parts"`
}

// Part is the verdict on one command, redirect or path of a call.
type Part struct {
	Text     string `json:"text"`
	Decision string `json:"decision"`
	Rule     string `json:"rule"`
	Reason   string `json:"reason,omitempty"`
}

// New returns the policy of a configuration that config.Load has checked.
func New(cfg config.Approval) *Policy {
	p := &Policy{fallback: cmp.Or(cfg.Default, Ask)}
	for i, r := range cfg.Rules {
		p.rules = append(p.rules, newRule(r, i+1))
	}
	return p
}

// Judge decides a call.
func (p *Policy) Judge(call Call) Verdict {
	rules := slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool { return !r.covers(call) })
	if call.Kind != contracts.KindApproval {
		return conclude([]Part{judgeQuestion(rules, call)})
	}
	if call.Plan != "" {
		return conclude([]Part{judgePlan(rules, call)})
	}
	var parts []Part
	seen := map[Part]bool{}
	for _, s := range stepsOf(call) {
		if part, counts := p.judge(rules, s, call.Workspace); counts && !seen[part] {
			parts, seen[part] = append(parts, part), true
		}
	}
	return conclude(parts)
}

// judgeQuestion never allows: what the agent waits for is a value, which only
// a person or a client can give.
func judgeQuestion(rules []rule, call Call) Part {
	s := step{text: cmp.Or(call.Tool, call.Title), kind: kindOf(call)}
	for _, r := range rules {
		if r.Decision == Deny && r.Tool != "" && r.reaches(s, call.Workspace) == surely {
			return s.part(Deny, r.label, r.Reason)
		}
	}
	return s.part(Ask, Default, "")
}

// judgePlan never allows: whoever asked for a plan wants to read it before it is carried out.
func judgePlan(rules []rule, call Call) Part {
	s := step{text: call.Title, kind: kindOf(call)}
	for _, r := range rules {
		if r.Decision == Deny && r.reaches(s, call.Workspace) == surely {
			return s.part(Deny, r.label, r.Reason)
		}
	}
	return s.part(Ask, Default, "a plan is for a person to approve")
}

// judge decides a step. One that is only glimpsed counts only if a rule objects.
func (p *Policy) judge(rules []rule, s step, workspace string) (part Part, counts bool) {
	var asks, might, allows *rule
	for i := range rules {
		r := &rules[i]
		if r.Decision == Allow {
			if allows == nil && r.allows(s, workspace) {
				allows = r
			}
			continue
		}
		switch reach := r.reaches(s, workspace); {
		case reach == surely && r.Decision == Deny:
			return s.part(Deny, r.label, r.Reason), true
		case reach == surely:
			asks = cmp.Or(asks, r)
		case reach == perhaps:
			might = cmp.Or(might, r)
		}
	}
	switch {
	case asks != nil:
		return s.part(Ask, asks.label, asks.Reason), true
	case might != nil:
		doubt := cmp.Or(s.doubt, "a part of it is known only when it runs")
		if p.fallback == Deny {
			return s.part(Deny, Default, doubt), true
		}
		return s.part(Ask, might.label, "the rule might apply: "+doubt), true
	case s.glimpsed:
		return Part{}, false
	case allows != nil:
		return s.part(Allow, allows.label, allows.Reason), true
	}
	return s.part(p.fallback, Default, s.doubt), true
}

// conclude takes the strictest part, and of equals the first that a rule decided.
func conclude(parts []Part) Verdict {
	weight := func(p Part) int {
		if p.Rule == Default {
			return 2 * strictness[p.Decision]
		}
		return 2*strictness[p.Decision] + 1
	}
	top := slices.MaxFunc(parts, func(a, b Part) int { return weight(a) - weight(b) })
	v := Verdict{Decision: top.Decision, Rule: top.Rule, Reason: top.Reason, Parts: parts}
	v.Forbidden = v.Decision == Deny && v.Rule != Default
	if v.Decision == Allow {
		var needed []string
		for _, part := range parts {
			if !slices.Contains(needed, part.Rule) {
				needed = append(needed, part.Rule)
			}
		}
		v.Rule = contracts.Abridge(strings.Join(needed, ", "), maxText)
	}
	return v
}
