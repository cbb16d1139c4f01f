// Package dispatch is the service that writes the journals. It holds no rule about
// threads: those are in package thread.
//
// Each family belongs to one replica (package replicas), where it has a queue of its own
// (package queue). Every input takes one path, on which each part is a type in a file of
// its name:
//
//	inbox    reads stored input, such as a command on belay.cmd, in its order
//	intake   queues that and all other input, as envelopes, and retries or refuses each
//	decider  has one input decided and committed (package journal), and answers it
//	effects  writes the work items, Stop markers and watches that follow, and sends orders
//
// After a crash at any step, the inbox or the sender repeats the input. Its commit is then
// found rather than made again, and all of the family's effects are issued again.
//
// The decider draws on these:
//
//	world    the nodes, their drains, and the room in the store
//	clock    whether this process has stood still
//	lookups  what a fork, a rewind, a redact or a send needs from the store
//	loss     whether the store has lost commits
//
// Beside the path, ticks.go turns time, dead nodes and lost peers into input. The rest answer
// questions (queries.go, status.go, package observe) and clean up (erase.go, repair.go,
// package orphans). Run, in dispatch.go, puts all of them together.
package dispatch
