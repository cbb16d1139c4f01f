// Package dispatch is the service that writes the journals. It holds no rule about
// threads: those are in package thread.
//
// Each family belongs to one replica (package replicas), where it has a queue of its own
// (package queue). Input reaches that queue from four places:
//
//   - A command on belay.api is put there, or passed to the replica that has it (api.go).
//   - A report or a verdict comes as a request to every replica (direct.go).
//   - What is stored, such as a command on belay.cmd, is read from the inbox (inbox.go).
//   - Time enters as a tick, from the sweep (sweep.go), from drains (fleet.go, drain.go)
//     and from retention (retention.go).
//
// From there every input takes one path. take.go says when it is tried again or refused,
// and handle.go has the steps on one page:
//
//  1. It is decoded (letter.go), or kept among the dead letters (dead.go).
//  2. It gets the facts that the state machine cannot look up (inform.go, with
//     liveness.go, objections.go, fork.go and rewind.go), and how full the store is (room.go).
//  3. It is decided and committed (package journal).
//  4. Its effects are issued (effects.go), all of them unless memo.go knows the earlier ones to be in place.
//  5. It is answered, a command with its receipt and a report with orders.
//  6. Only then is it acked, if it was stored.
//
// After a crash at any step, the inbox or the sender repeats the input. Its commit is then
// found rather than made again, and all of the family's outstanding effects are issued. For
// a sender that does not repeat, the survey does that (survey.go).
//
// A replica that was frozen or cut off distrusts what it sees for a while (vigil.go).
// Where the whole deployment is this process, that time moves the deadlines (sleeps.go).
//
// Before step 2, dispatch makes sure that the store has lost none of the family's commits
// (loss.go, traces.go). The survey has that done for those at work.
//
// Beside that path, dispatch answers queries about a thread (queries.go, changes.go,
// absence.go), makes the consumers that nodes take their work from (consumers.go), carries
// out deletes and redactions (erase.go), and gives metrics and traces (gauges.go, package observe).
// It also removes the keys that a crash of NATS has brought back (mend.go).
// Package orphans sweeps the object stores. Run, in dispatch.go, starts all of these.
// Damaged values and items are replaced from the journal (damage.go).
package dispatch
