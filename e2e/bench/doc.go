// Package bench measures Belay's own delays and memory, with the four services as
// separate processes and an agent that answers at once. `make bench` runs those
// benchmarks that have a target, and `make soak` looks for leaks.
//
// # The contenders
//
// The floor answers three plain requests, each after a commit to Belay's journal: the send,
// the node's claim and the end. It decides nothing, and has no projection. A cluster's three
// servers share one process and one disk.
//
// Restate is one node that syncs its log. A thread is a virtual object, a turn is one durable
// step, and a message is a request to its HTTP ingress on a connection that stays open. It is
// shipped with 24 partitions, and tuned it has one. It asks GitHub for its latest release even
// with telemetry off, so the benchmarks run in a network namespace with only loopback.
//
// Temporal is its development server on a SQLite file with synchronous=FULL, and no production
// cluster. A thread is a workflow, a message is an Update, and a turn is an activity. It has a
// write-ahead log, eager activities, a faster transfer queue and 16 pollers of each kind.
// Local activities are not used, as their start is not recorded. Restate's service and
// Temporal's worker are in the benchmark's process, as NATS is.
package bench
