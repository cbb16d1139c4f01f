// Package dispatch is the service that writes the journals. It holds no rule about
// threads: those are in package thread.
//
// Every input takes one path, which handle.go has on one page:
//
//  1. It is stored in the inbox, and read from its partition (inbox.go). A command
//     that comes as a request is put there too (api.go).
//  2. It is decoded (letter.go), or kept among the dead letters (dead.go).
//  3. It gets the facts that the state machine cannot look up (inform.go, with
//     liveness.go, objections.go and fork.go), and how full the store is (room.go).
//  4. It is decided and committed (package journal).
//  5. Its effects are issued (issued.go says which, effects.go how).
//  6. It is answered, a command with its receipt and a report with orders.
//  7. Only then is it acked.
//
// A crash at any step brings the input back. Its commit is then found rather
// than repeated, and all of the family's outstanding effects are issued again.
//
// Time enters by the same path, as a tick in the inbox. Ticks come from the sweep
// (sweep.go), from drains (fleet.go, drain.go) and from retention (retention.go).
// A replica that was frozen or cut off distrusts what it sees for a while (vigil.go).
// Where the whole deployment is this process, that time moves the deadlines (sleeps.go).
//
// Before step 3, dispatch makes sure that the store has lost none of the family's commits
// (loss.go, traces.go). When it connects, it has that done for those at work (survey.go).
//
// Beside that path, dispatch answers queries about a thread (queries.go, changes.go,
// absence.go), makes the consumers that nodes take their work from (queues.go), carries
// out deletes and redactions (erase.go), and gives metrics and traces (gauges.go, package observe).
// It also removes the keys that a crash of NATS has brought back (mend.go).
// Package orphans sweeps the object stores. Run, in dispatch.go, starts all of these.
// Damaged values and items are replaced from the journal (damage.go).
package dispatch
