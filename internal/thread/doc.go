// Package thread is Belay's state machine: every rule about sending, stopping,
// tool results and requests, and no I/O.
//
// A [Family] is a root thread with its children. It never changes once made.
// Three functions work on it:
//
//   - [Family.Decide] turns one input into events, or refuses it.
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
// The rules are methods of draft. They change the state by emitting events, each of
// which is applied at once.
//
//	state       family.go, thread.go, ids.go, view.go
//	deciding    input.go, decide.go, command.go, report.go, advance.go
//	applying    apply.go and apply_*.go
//	effects     effects.go, orders.go
//
// The rules, by topic:
//
//	messages    send.go, queue.go, schedules.go
//	runs        run.go, environment.go, unprompted.go, waits.go
//	settings    settings.go
//	Stops       stop.go, stop_outcome.go
//	requests    request.go, pause.go
//	children    children.go, natives.go, tasks.go, task_ends.go, results.go
//	workspaces  files.go, gate.go, chores.go, moving.go, rewind.go, fork.go
//	retirement  lifecycle.go, redact.go, traces.go
//	mishaps     restore.go, loss.go, sleep.go
//	bounds      usage.go, limits.go, output_size.go, commit_size.go
//	tracing     spans.go
package thread
