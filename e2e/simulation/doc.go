// Package simulation runs the real dispatch, execution and approval services, with
// their replicas, in one process under a virtual clock, and does its worst to them.
//
// Only what lies outside Belay is simulated: the NATS cluster and the network
// (package broker), the process trees (machine.go), the agents (agent.go) and git (git.go).
// Clients race commands and drains (clients.go, callers.go) while faults strike (faults.go,
// jam.go). A witness checks safety at each step (witness.go, family.go), and follows the
// order of commands (order.go), their effects (effects.go), what agents are told
// (talk.go), what walls let through (walls.go), forks (forks.go), dead nodes (losses.go) and erasures (erasure.go). Then the
// faults end, and all work must finish without an operator (heal.go).
//
// A seed decides everything, down to which goroutine runs next, so it replays
// exactly. That takes a few edits to the Go runtime (package repeatable), which is
// why the simulation is run by e2e/cmd/simulate. It is also why nothing here takes
// a lock: a goroutine runs until it blocks.
//
// A seed makes 2 to 16 histories, which share up to three replicas of dispatch and two each
// of execution and approval. Messages and acks are delayed, lost, repeated and reordered, and
// a read may come from a deposed leader. Services are killed, frozen or cut off between any
// two of their writes. Some seeds also damage stored values, or jam one thread's journal.
// Agents crash, hang, ignore a cancel, speak out of turn and misreport results.
//
//	make simulate HISTORIES=5000 FROM=20000   # other seeds
//	make simulate ALL=1                       # go on after a failure, and list the seeds
//	make simulate SEED=17                     # each step of one
//
// A change to the source or to Go can give a seed another history. The edits to the runtime
// cannot be applied to a toolchain that Go has downloaded into its module cache.
//
// It does not cover projection, webhooks, attachments, the sweep of orphaned objects, a full
// store, lost writes, damaged commits and objects, values that are wrong but well-formed, the
// shim, the proxy or the MCP server. A workspace is one file, and the broker is our reading of JetStream.
package simulation
