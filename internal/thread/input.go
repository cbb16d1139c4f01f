package thread

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Input is something to decide: a Command, a Report, a Verdict, a Tick, a Redacted, a Restore or a Loss.
//
//sumtype:decl
type Input interface{ input() }

// Command is a client's command, with what only the outside world can tell.
type Command struct {
	ID string
	// NewID is set if the id was made up for this very attempt, so that no index can have it.
	NewID bool
	Verb  contracts.Verb
	// Body is nil if it could not be read.
	Body contracts.Command
	// Objection refuses the command for a reason that the state cannot show,
	// such as an unknown agent.
	Objection *contracts.Refusal
	// Traceparent is kept with the message that the command brings.
	Traceparent string
	// Nodes is needed for a recover and for an answer.
	Nodes Liveness
	// Forked is needed for a fork, unless the thread exists.
	Forked *contracts.ThreadCreated
	// Target is needed for a rewind. Its checkpoint has been read back.
	Target *contracts.RewindPoint
	// Selection is needed for a redact.
	Selection Selection
	// Cramped is set while the store is nearly full. A refusal then leaves no trace.
	Cramped bool
	Drained Drained
	// Early is set if the command is to be decided only while the thread does not exist.
	Early bool
}

// Report is a node's report.
type Report struct {
	// Node comes from the subject, which permissions can pin.
	Node string
	wire.Report
	// Cramped is set while the store has no room for new work.
	Cramped bool
	Drained Drained
}

// Verdict is the approval service's word on a request.
type Verdict wire.Verdict

// Tick lets time pass, and says which nodes are alive.
type Tick struct {
	Nodes     Liveness
	Retention Retention
	// OutOfTouch is set while nodes may not have got through since an outage. A teardown
	// that is past its deadline may then be over, with its report on the way.
	OutOfTouch bool
	// Cramped is set while the store has no room for new work.
	Cramped bool
	Drained Drained
}

// Liveness maps each node that was looked up to its current incarnation, or to
// "" if its heartbeat has expired.
type Liveness map[string]string

// Drained are the nodes whose threads are to move, and have somewhere to go.
type Drained struct {
	Nodes []string
	// Gone are those of them whose heartbeat has expired, and that can save nothing.
	Gone []string
}

func (Command) input() {}
func (Report) input()  {}
func (Verdict) input() {}
func (Tick) input()    {}
