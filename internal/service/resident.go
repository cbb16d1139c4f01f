package service

import (
	"sync/atomic"

	"github.com/belay-run/belay/contracts"
)

// Resident is the node of a deployment that is all one process. Dispatch cannot outlive
// that node, nor run while it is frozen, and so needs no heartbeat to know that it lives.
type Resident struct {
	node atomic.Pointer[contracts.Node]
}

// Set takes the node when it joins, and nil when it leaves.
func (r *Resident) Set(node *contracts.Node) {
	if r != nil {
		r.node.Store(node)
	}
}

// Incarnation is empty unless the node of that name runs in this process.
func (r *Resident) Incarnation(name string) string {
	if r == nil {
		return ""
	}
	if node := r.node.Load(); node != nil && node.Name == name {
		return node.Incarnation
	}
	return ""
}
