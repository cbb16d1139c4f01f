// Package doctor finds what keeps a deployment, or this machine, from working. It changes no thread.
package doctor

import "fmt"

// State is how a check came out.
type State string

// The states. Only Failed makes belay doctor fail.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
	// Unseen is for what could not be checked from here.
	Unseen State = "unseen"
)

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Report collects findings, in the order that they are made.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Add records a finding.
func (r *Report) Add(check string, state State, remedy, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{check, state, fmt.Sprintf(format, args...), remedy})
}

func (r *Report) ok(check, format string, args ...any) { r.Add(check, OK, "", format, args...) }

// Failures counts the findings that are Failed.
func (r *Report) Failures() (n int) {
	for _, f := range r.Findings {
		if f.State == Failed {
			n++
		}
	}
	return n
}
