// Package wire holds what the services say to each other. Programs outside
// Belay use package contracts instead.
//
// Services of neighbouring releases run side by side, so fields are only added.
package wire

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

// Source is the second token of an inbox subject: who sent the input.
type Source string

// The sources. Each has its own subjects, so that permissions can tell them apart.
const (
	FromClient   Source = "cmd"
	FromNode     Source = "report"
	FromApproval Source = "verdict"
	FromSweep    Source = "tick"
)

// Sources lists every Source.
var Sources = []Source{FromClient, FromNode, FromApproval, FromSweep}

// InboxSubject is where a source sends input for a family. The last token is the
// verb of a command, the node of a report, or the request of a verdict.
func InboxSubject(from Source, r contracts.Ref, last string) string {
	return join("belay", string(from), r.String(), last)
}

// DirectSubject is InboxSubject for a sender that repeats its input until it is answered,
// so that nothing need be stored. Every replica of dispatch hears it, and one answers.
func DirectSubject(from Source, r contracts.Ref, last string) string {
	return join(DirectPrefix, string(from), r.String(), last)
}

// DirectPrefix starts every DirectSubject.
const DirectPrefix = "belay.direct"

// ReplicasSubject carries the heartbeats by which the replicas of dispatch share out the families.
const ReplicasSubject = "belay.replicas"

// Sweep ends the subject of a tick that only lets time pass.
const Sweep = "sweep"

// Reissue ends the subject of a tick for a family none of whose effects can be trusted to exist.
const Reissue = "reissue"

// OrdersSubject carries Orders to a node.
func OrdersSubject(node string) string { return join("belay.orders", node) }

// PoolWork prefixes the work that any node of a pool may take.
func PoolWork(pool string) string { return join("belay.work.pool", pool) }

// NodeWork prefixes the work that only one node can do.
func NodeWork(node string) string { return join("belay.work.node", node) }

// FamilyWork matches all of a family's work, in any queue.
func FamilyWork(r contracts.Ref) string { return join("belay.work.*.*", r.String(), "*") }

// PoolConsumer is the consumer of PoolWork.
func PoolConsumer(pool string) string { return "pool-" + pool }

// NodeConsumer is the consumer of NodeWork.
func NodeConsumer(node string) string { return "node-" + node }

// Seat names one thread of a family: the place for one environment.
type Seat struct {
	contracts.Ref
	Child string `json:"child,omitempty"`
}

// Key is the seat's key among the leases and the Stop markers.
func (s Seat) Key() string {
	if s.Child == "" {
		return s.Ref.String()
	}
	return join(s.Ref.String(), s.Child)
}

func join(tokens ...string) string { return strings.Join(tokens, ".") }

// Incarnation names one start of a node: the id of its data folder, and a word
// that is new each time.
func Incarnation(folder, word string) string { return join(folder, word) }

// SameFolder reports whether two incarnations have had one data folder, and so the
// same workspaces and records.
func SameFolder(a, b string) bool {
	folder := func(incarnation string) string { return incarnation[:strings.IndexByte(incarnation, '.')+1] }
	return folder(a) == folder(b)
}
