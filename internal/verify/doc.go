// Package verify checks Belay's six guarantees against what is stored.
//
// A [Journal] judges one family's commits, in order. [Deployment] does that for
// every family of a live deployment, and compares each with the leases, Stop
// markers, work items, screenings and indexed receipts. It also checks what the
// guarantees need of workspaces, and of archived and deleted families, and reads each
// workspace's latest checkpoint back from the store.
//
// The rules are written from docs/concepts.md and share no code with the state
// machine, so that the two cannot err alike. They can only judge what was
// recorded: whether a process is really dead is the node's word.
package verify
