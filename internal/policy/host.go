package policy

import (
	"net"

	"github.com/belay-run/belay/internal/hosts"
)

// hostPattern is a rule's host.
type hostPattern struct {
	hosts.Pattern
	// hasPort tells example.com:443 from example.com, which are the same Pattern.
	hasPort bool
}

func newHostPattern(text string) hostPattern {
	pattern, _ := hosts.ParsePattern(text) // What does not parse matches nothing.
	_, _, err := net.SplitHostPort(text)
	return hostPattern{Pattern: pattern, hasPort: err == nil}
}

func (p hostPattern) reaches(h hosts.Host) reach {
	if p.Matches(h) || !p.hasPort && p.MatchesName(h) {
		return surely
	}
	return never
}

// judgeHost decides whether the sandbox's proxy may connect. Neither a mode, nor a default
// of allow, nor a rule that names no host opens the network.
func (p *Policy) judgeHost(rules []rule, call Call) Part {
	s := step{text: call.Host, kind: kindFetch}
	host, err := hosts.Parse(call.Host)
	if err != nil {
		return s.part(Deny, Default, err.Error())
	}
	s.host = &host
	call.Approvals = ""
	part, _ := p.judge(rules, s, call)
	if part.Decision == Allow && part.Rule == Default {
		return s.part(Ask, Default, "a default of allow opens no host: that takes a rule with `host`, or `sandbox.hosts`")
	}
	return part
}
