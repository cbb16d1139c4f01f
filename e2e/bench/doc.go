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
//
// # The other figures
//
// A send's delay ends when the agent has read the prompt. A Stop is sent in mid-turn, and
// timed until stop.settled. A real agent's turns alternate between Belay and a direct drive:
// 5 with a model that takes a second, and 30 with one that answers at once.
//
// The time until `belay up` is ready is the median of 5, and its idling is watched for 10 s.
// A warm environment's memory is the mean PSS of 100, without the agent or its MCP bridge.
// Other memory is the four services' RSS, without NATS. A cold load is the first command
// after a restart of dispatch, as the median of 16, and is mostly the server's reading of
// the thread's whole 8 MB block. The many threads are copies of one real turn. The long
// thread and the paused requests are measured with nats-server's default sync.
//
// A failover signals one of two replicas, and times the last answer to clients that start
// on 16 threads within the next second. The checkpoint's repository has 10,000 files of 2 KB
// in 100 folders, and its time runs from the reply to run.ended, 200 times.
//
// For the shares of CPU, run `perf record -g` around one benchmark, and then
// `perf report --sort comm`.
//
// # Where the time goes
//
// Two synced commits come before the prompt: the message, and the node's claim of it, without which it
// could go to a node that has just died. With their hops, those alone take four fifths of Restate's
// whole delay. Belay adds two decisions, a look at the workspace, and a read of the stored commands,
// so that a send cannot pass a stored Stop.
//
// The rate is bound by the server, which syncs one commit at a time. With the cores about 70% busy, a
// commit takes 0.43 ms, against the floor's 0.20. In a separate run under perf, NATS and the clients
// took 33% of the CPU, dispatch 22%, the node 19%, projection 18% and the agents 7%. No step stands
// out: the largest are projection's inserts, at 9%, and dispatch's writes to its socket, at 3%.
// Sending commits in batches would make the floor 1.5 times as fast on one server, and no faster on
// three. Belay does not, as one lost race refuses a whole batch, and nats-server shows a batch to
// subscribers before it has synced it.
//
// A Stop under load: Its first commit waits 19 ms behind those that the server already has. Keeping
// that line short at all times gave 13 ms for the whole Stop, but cost a third of the rate.
//
// A Stop of 50 environments: Killing them takes about 120 ms. Their 50 reports then share one journal,
// at nearly 3 ms each.
//
// Text from 200 agents: The target would take 4,000 commits a second, and the agents need most of a
// core besides. The text comes late, but whole.
//
// An instant model: Belay adds 5 ms to a turn of Gemini's and 30 to 40 to one of Codex's.
//
// A checkpoint: A quarter goes to git status, and most of the rest to a dozen small git processes. The
// slowest also read back the thread's earlier checkpoints, at 0.5 ms each.
package bench
