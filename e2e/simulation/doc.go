// Package simulation runs the real dispatch, execution and approval services, with
// their replicas, in one process under a virtual clock, and does its worst to them.
//
// Only what lies outside Belay is simulated: the NATS cluster and the network
// (package broker), the process trees (machine.go), the agents (agent.go) and git (git.go).
// Clients race commands and drains (clients.go, callers.go) while faults strike (faults.go,
// jam.go). A witness checks safety at each step (witness.go, family.go), and follows the
// order of commands (order.go), their effects (effects.go), what agents are told
// (talk.go), forks (forks.go), dead nodes (losses.go) and erasures (erasure.go). Then the
// faults end, and all work must finish without an operator (heal.go).
//
// A seed decides everything, down to which goroutine runs next, so it replays
// exactly. That takes a few edits to the Go runtime (package repeatable), which is
// why the simulation is run by e2e/cmd/simulate. It is also why nothing here takes
// a lock: a goroutine runs until it blocks.
package simulation
