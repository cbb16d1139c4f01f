package wire

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

// ForwardPrefix starts every ForwardSubject.
const ForwardPrefix = "belay.forward"

// ForwardSubject is where a node answers a ForwardRequest about a family with a ForwardReply.
// Permissions hold a client to its project there, and a node to its name.
func ForwardSubject(r contracts.Ref, node string) string {
	return join(ForwardPrefix, r.String(), node)
}

// NodeForwards matches all of a node's.
func NodeForwards(node string) string {
	return ForwardSubject(contracts.Ref{Project: "*", Thread: "*"}, node)
}

// ForwardRef returns the family that a ForwardSubject names.
func ForwardRef(subject string) contracts.Ref {
	rest := strings.TrimPrefix(subject, ForwardPrefix+".")
	return contracts.RefOf(rest[:max(strings.LastIndexByte(rest, '.'), 0)])
}

// ForwardChunk is the most data in one request or reply.
const ForwardChunk = 128 << 10

// ForwardRequest is one step in carrying TCP connections to a port in an environment.
//
// The node only ever answers, so it needs no right to reach a client. Each direction of a connection
// has one request on its way, which keeps the bytes in order and lets a slow reader hold up the writer.
// One that has to wait is answered after times.ForwardHold with what there is, so silence means a loss.
type ForwardRequest struct {
	Op    ForwardOp `json:"op"`
	Child string    `json:"child,omitempty"`
	// Visit is the client's name for its stay in one environment, and Conn its number for a connection.
	Visit string `json:"visit"`
	Conn  uint64 `json:"conn,omitempty"`
	Port  uint16 `json:"port,omitempty"`
	// Offset counts the bytes that have passed in that direction. If the node's count differs, it ends the connection.
	Offset int64  `json:"offset,omitempty"`
	Data   []byte `json:"data,omitempty"`
	// End says that the client has written all it will. A close without it resets the connection.
	End bool `json:"end,omitempty"`
}

// ForwardOp is what a ForwardRequest asks.
type ForwardOp string

// A visit lasts from ForwardAttach until ForwardDetach, the environment's end, or times.ForwardLease
// without a ForwardStay. Its connections end with it.
const (
	ForwardAttach ForwardOp = "attach"
	ForwardStay   ForwardOp = "stay"
	ForwardDetach ForwardOp = "detach"
	ForwardOpen   ForwardOp = "open"
	ForwardRead   ForwardOp = "read"
	ForwardWrite  ForwardOp = "write"
	ForwardClose  ForwardOp = "close"
)

// ForwardReply answers a ForwardRequest.
type ForwardReply struct {
	// Data is what was read, and End is set after the last of it.
	Data []byte `json:"data,omitempty"`
	End  bool   `json:"end,omitempty"`
	// Written is how much of a request's data was taken. The client sends the rest again.
	Written int `json:"written,omitempty"`
	// Fault is set if the request failed, and Detail then says why.
	Fault  ForwardFault `json:"fault,omitempty"`
	Detail string       `json:"detail,omitempty"`
}

// ForwardFault is the kind of a failure.
type ForwardFault string

// The kinds.
const (
	// ForwardGone says that the node has no such environment, or no longer has the visit.
	ForwardGone ForwardFault = "gone"
	// ForwardVacant says that nothing listens on the port.
	ForwardVacant ForwardFault = "vacant"
	// ForwardFailed is any other.
	ForwardFailed ForwardFault = "failed"
)

// ForwardInbox starts the subjects on which a client gets a node's answers about a port.
const ForwardInbox = "_INBOX.forward"
