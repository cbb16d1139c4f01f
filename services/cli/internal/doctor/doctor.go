// Package doctor finds what keeps a deployment, or this machine, from working. It changes no thread.
package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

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

// Try sets the remedy.
func (f *Finding) Try(remedy string) { f.Remedy = remedy }

// Report collects findings, in the order that they are made.
type Report struct {
	Findings []*Finding `json:"findings"`
}

// Add records a finding, and returns it for a remedy to be added.
func (r *Report) Add(check string, state State, format string, args ...any) *Finding {
	f := &Finding{Check: check, State: state, Detail: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	return f
}

func (r *Report) ok(check, format string, args ...any) { r.Add(check, OK, format, args...) }

// Failures counts the findings that are Failed.
func (r *Report) Failures() (n int) {
	for _, f := range r.Findings {
		if f.State == Failed {
			n++
		}
	}
	return n
}

// Git checks the installed one. Without it, a node fails, and a client only lacks diff and export.
func (r *Report) Git(ctx context.Context, without State) {
	const remedy = "Install git 2.31 or later, on the PATH."
	out, err := exec.CommandContext(ctx, "git", "version").Output()
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(out), "git version %d.%d", &major, &minor)
	}
	switch version := strings.TrimSpace(string(out)); {
	case err != nil:
		r.Add("git", without, "%v", err).Try(remedy)
	case major < 2 || major == 2 && minor < 31:
		r.Add("git", without, "%s is too old", version).Try(remedy)
	default:
		r.ok("git", "%s", version)
	}
}
