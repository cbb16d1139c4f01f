// Package thread is Belay's state machine: every rule about sending, stopping,
// tool results and requests, and no I/O.
//
// A [Family] is a root thread with its children. It never changes once made.
// Three functions work on it:
//
//   - [Family.Decide] turns one input, and the [World] around it, into events or a refusal.
//   - [Family.Apply] turns committed events into the next Family.
//   - [Family.Effects] says what must exist outside the journal for this state:
//     work items, Stop markers, orders for nodes and a time to look again.
//
// Effects depend on the state alone, never on how it came about. Whoever finds a
// journal after a crash can therefore finish what the last writer began, without
// knowing how far it got.
//
// The rules never start work themselves. Each records what was asked for, and
// then advance, which follows every accepted input, decides what may happen next.
// That is why no path can forget an unsettled Stop, a quarantine or a hold.
//
// # Where things are
//
// The rules are methods of draft, a decision in the making. They change the state by
// emitting events, each of which is applied at once.
//
//	family.go   the state
//	world.go    what the rules know of nodes, drains, room and retention
//	decide.go   the inputs, and the switch that gives each verb its rule
//	report.go   the same for each item of a node's report
//	apply.go    the switch that gives each event its change of state
//	effects.go  what a state asks of the outside, and a node's orders
//	view.go     what clients and traces are told
//	outcome.go  when a message is finished, and how, and when all that it left going is over
//
// Each other file has one topic, with its state, its rules and what its events do:
//
//	messages.go     sending, the queue, steering and schedules
//	run.go          a run from its claim to its end, its tool calls, and usage limits
//	environment.go  an agent's processes, and their teardown
//	stop.go         Stops
//	requests.go     approvals and questions, and pausing for them
//	hosts.go        the requests for hosts, and how long their outcomes hold
//	children.go     subagents, tasks and their results
//	settings.go     the choice of agent, model and effort
//	workspace.go    checkpoints, saves, and moving a folder off its node
//	sessions.go     the copies of an agent's session
//	rewind.go       rewinds and forks
//	lifecycle.go    creating, archiving, deleting and redacting
//	limits.go       usage, and the limits on it
//	loss.go         lost commits, and restores from a backup
package thread
