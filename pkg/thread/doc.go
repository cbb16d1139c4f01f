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
// then advance, which follows every input, decides what may happen next. That
// is why no path can forget an unsettled Stop, a quarantine or a hold.
package thread
