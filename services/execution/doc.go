// Package execution runs agents on one node.
//
// A seat is one thread of a family: the root or a child. Each seat that has work or a
// warm agent here has a worker (worker.go), which does one thing at a time. A run
// goes like this:
//
//  1. If the seat has no environment, the run has a work item. That becomes a job of the
//     worker (jobs.go), which waits for a slot (slots.go) and claims the run. A warm
//     environment's run has no item: the worker claims it when the orders name it.
//  2. A new environment (environment.go) holds the item until its teardown is reported
//     (held.go). It takes the lease (lease.go), makes the workspace (prepare.go), and starts
//     the agent, with Belay's tools (tools.go) and, if need be, the earlier conversation
//     (history.go).
//  3. Orders come over the link (link.go), and go to the agent (turn.go) as prompts
//     (compose.go, continuation.go). What a person has changed is saved first.
//  4. What the agent does gathers in the outbox (outbox.go), and goes back over the
//     link as reports (pump.go). The pump also asks for orders that may have been lost.
//  5. The files are saved (checkpoint.go, gitworker.go, ration.go), and the end is reported.
//
// The node decides little. Whatever ends an environment, be it a Stop, a crash or
// a shutdown, cancels that environment's context, and the one teardown follows
// (teardown.go). A Stop does that in link.go, by its orders or by its marker.
// Killing never waits for NATS: only the report of it does, and after that the ack.
//
// If the node dies or freezes, its heartbeat stops (heart.go), and each shim kills its
// tree. A node that comes back with its data folder (identity.go) proves that from
// the shims' records.
//
// The rest:
//
//	the node's life       execution.go, node.go, drain.go, shutdown.go, gauges.go
//	a store's lost writes witness.go
//	tasks                 standby.go, reply.go
//	where agents live     machine.go, confine.go, secrets.go
//	folders between runs  chore.go, discard.go, parts.go
//	delete and redact     forget.go
//	checks of a setup     exposure.go, rehearse.go
//
// Under internal, agents knows how to launch each agent, driver speaks ACP to it over
// rpc, shim holds its processes, runas its user and workspace its files, with
// origin for clones and worktree for checkpoints. Preview works out what its edits will do,
// and mask takes secrets out of its reports. Toolserver offers it Belay's tools, and
// shellagent is the agent that needs no model. Sessions removes what it has kept.
package execution
