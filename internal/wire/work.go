package wire

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Work is an item in BELAY_RUNS: a run that needs an environment, a lost environment to
// prove dead, a Chore, or folders or sessions to remove. It stays unacked until that is
// done, and a run's item until the environment that it opened is torn down.
type Work struct {
	Seat
	Run     string  `json:"run,omitempty"`
	Epoch   uint64  `json:"epoch,omitempty"`
	Discard Discard `json:"discard,omitempty,omitzero"`
	// Forget follows a redaction. With Discard.Deleted, it has only Sessions.
	Forget Forget `json:"forget,omitempty,omitzero"`
	// Chore is the ID of one, which the Orders describe.
	Chore uint64 `json:"chore,omitempty"`
	// Node is the only node that can do it. If it is empty, any node of Pool can.
	Node string `json:"node,omitempty"`
	Pool string `json:"pool,omitempty"`
	// Depth counts the parents that may be waiting for the run.
	Depth int `json:"depth,omitempty"`
	// Standby marks a second item for a task that any node of Pool can run. It goes to
	// a node on which a run may be waiting for that task, in case no other takes it.
	Standby bool `json:"standby,omitempty"`
	// Revision is that of a state which asks for it. Older Orders say nothing about it.
	Revision uint64 `json:"revision,omitempty"`
}

// Subject is unique to the item. The stream keeps one message for a subject, so
// issuing an item again while it is outstanding does nothing.
func (w Work) Subject() string {
	queue, name := PoolWork(w.Pool), w.Run
	if w.Node != "" {
		queue = NodeWork(w.Node)
	}
	switch {
	case w.Discard.Deleted:
		name = "deleted"
	case w.Forget.Redaction != "":
		name = w.Forget.Redaction
	case w.Chore > 0:
		name = "chore" + strconv.FormatUint(w.Chore, 10)
	case w.Discard.Archived > 0:
		name = w.Child + "a" + strconv.FormatUint(w.Discard.Archived, 10)
	case w.Discard.Force:
		name = w.Child + "f" + strconv.FormatUint(w.Discard.Before, 10)
	case w.Discard.Before > 0:
		name = w.Child + "g" + strconv.FormatUint(w.Discard.Before, 10)
	case w.Standby:
		name += "-standby"
	case name == "":
		name = "e" + strconv.FormatUint(w.Epoch, 10)
	}
	return join(queue, w.Ref.String(), name)
}

// Screening is an item in BELAY_REQUESTS: a request that needs a Verdict.
type Screening struct {
	Project string            `json:"project"`
	Request contracts.Request `json:"request"`
	// Workspace is the folder that relative paths start from.
	Workspace string `json:"workspace,omitempty"`
	// Lineage lists the agents that the one who asks works for. Their rules bind it too.
	Lineage []string `json:"lineage,omitempty"`
	// Approvals is how much the thread asks. It is empty unless the request comes from a whole sandbox.
	Approvals contracts.Approvals `json:"approvals,omitempty"`
}

// Ref names the family that asks.
func (s Screening) Ref() contracts.Ref {
	return contracts.Ref{Project: s.Project, Thread: s.Request.Thread}
}

// Subject is unique to the request, as that of Work is to the item.
func (s Screening) Subject() string { return join("belay.screen", s.Ref().String(), s.Request.ID) }

// Verdict is the approval service's word on a request.
type Verdict struct {
	Request string `json:"request"`
	// Decision is empty if people are to decide.
	Decision contracts.Decision `json:"decision,omitempty"`
	Rule     string             `json:"rule"`
	Reason   string             `json:"reason,omitempty"`

	// These apply if people are to decide.
	Prefix         string        `json:"prefix,omitempty"`
	ExpireAfter    time.Duration `json:"expire_after"`
	ParkAfter      time.Duration `json:"park_after"`
	ClosureTimeout time.Duration `json:"closure_timeout"`
}

// GrantKey is where a grant is kept, and so where a call finds the one for it.
func GrantKey(scope contracts.Scope, ref contracts.Ref, agent, fingerprint string) string {
	if scope == contracts.ScopeProject {
		return join(ref.Project, string(scope), agent, fingerprint)
	}
	return join(ref.Project, string(scope), ref.Thread, agent, fingerprint)
}

// PrefixFingerprint stands for a call's fingerprint in the grant for a command's prefix.
func PrefixFingerprint(prefix string) string {
	return fmt.Sprintf("prefix-%.16x", sha256.Sum256([]byte(prefix)))
}

// HeaderDamaged marks a message in the inbox as a complaint, and has the subject of a
// queue's item that cannot be read. Dispatch then replaces that from the journal.
const HeaderDamaged = "Belay-Damaged"

// ReadItem decodes a Work or a Screening. Its subject follows from its content, so one
// that is stored under another is damaged too.
func ReadItem[T interface{ Subject() string }](subject string, body []byte) (item T, err error) {
	if err = contracts.Unmarshal(body, &item); err == nil && item.Subject() != subject {
		err = errors.New("its content does not fit its subject")
	}
	return item, err
}

// ItemOf takes apart the subject of a Work or a Screening.
func ItemOf(subject string) (ref contracts.Ref, name string) {
	tokens := strings.Split(subject, ".")
	if len(tokens) < 5 {
		return ref, ""
	}
	tokens = tokens[len(tokens)-3:]
	return contracts.Ref{Project: tokens[0], Thread: tokens[1]}, tokens[2]
}
