package wire

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// Connection says that an environment waits to connect to a host, or no longer does.
type Connection struct {
	// Host may have a secret masked in it, so Fingerprint is what it goes by.
	Host        string `json:"host"`
	Fingerprint string `json:"fingerprint"`
	// Run is the one that the environment had when the connection began, if any.
	Run string `json:"run,omitempty"`
	// GaveUp is set once the last of that run's connections to the host has gone.
	GaveUp bool `json:"gave_up,omitempty"`
}

// HostFingerprint is the fingerprint of a request for a host.
func HostFingerprint(host string) string {
	return fmt.Sprintf("host-%.16x", sha256.Sum256([]byte(host)))
}

// Hosts is dispatch's word on the hosts that a thread has asked for.
type Hosts struct {
	Known []HostState `json:"known,omitempty"`
	// Crowded is set while any other must wait for its turn to be asked about, and Refusal
	// says why none can be.
	Crowded bool   `json:"crowded,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

// HostState is how the request for one host stands.
type HostState struct {
	Fingerprint string `json:"fingerprint"`
	Request     string `json:"request"`
	// Result is empty while it is open. Awaited then says whether the run is known to wait for it.
	Result  contracts.RequestOutcome `json:"result,omitempty"`
	Reason  string                   `json:"reason,omitempty"`
	Awaited bool                     `json:"awaited,omitempty"`
}

// Find returns nil for a host that has to be asked about.
func (h *Hosts) Find(fingerprint string) *HostState {
	if i := slices.IndexFunc(h.Known, func(s HostState) bool { return s.Fingerprint == fingerprint }); i >= 0 {
		return &h.Known[i]
	}
	return nil
}

// addsTo reports whether a connection that waits could learn anything from h, after earlier.
func (h *Hosts) addsTo(earlier *Hosts) bool {
	if h == nil || earlier == nil {
		return false
	}
	settles := func(s HostState) bool { return s.Result != "" && !slices.Contains(earlier.Known, s) }
	return earlier.Crowded && !h.Crowded || slices.ContainsFunc(h.Known, settles)
}
