// Package backup copies a deployment to a file while it works, and from there into an
// empty cluster.
//
// All journals share one stream, so its messages up to one sequence are a state that
// the deployment was once in. An object is stored before any commit names it, and is
// copied after that cut, so the file has it. Only a deletion removes commits or
// objects, and it commits its tombstone first. The tombstones are therefore read last,
// and explain whatever went missing on the way.
//
// Of the buckets, the file has the grants, the roster and the drains. The others follow
// from the journals, and hold stream sequences that mean nothing in another cluster. The
// inbox is left out: its commands have no receipt yet, and would start runs.
//
// A restore keeps the services from starting ([bus.StreamRestore]) until each journal ends
// in the state machine's decision on [thread.Restore]. If it is interrupted they stay
// waiting, and the next restore starts from the beginning.
package backup
