// Package seats bounds what the clients of an HTTP server can make it hold.
//
// A request that costs memory takes a seat in the [Pool] of its kind, so that no kind
// can keep another out. A connection with no such request stands in the lobby, which has
// a size too. Every read from a client and write to it is timed (visit.go), and the
// answers that wait for their clients share one backlog.
//
// Wherever room runs out, those who have stalled go first, and a newcomer is refused
// only for those who are at work. To be dropped loses a client nothing: a stream resumes
// from its last id, a command can be repeated with its key, and a cut answer never looks whole.
package seats
