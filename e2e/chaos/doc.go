// Package chaos breaks a replicated Belay while users work on it, and then checks
// the guarantees. It needs Linux, and a mount namespace for its small disks.
//
//	go test ./e2e/chaos                                 # each kind of fault once
//	go test ./e2e/chaos -v -timeout 0 -chaos.for 30m    # a soak, with its figures
//
// Three nats-server processes and two of each service talk only through the test's
// own proxies. Faults come in overlapping groups. Afterwards the deployment must
// come to rest with no operator, and its journals must agree with the receipts
// that the users saw and with what the agents wrote down for themselves.
//
// The faults are SIGKILL and SIGSTOP of any process, a restart of the cluster, changes of
// leader, drains, links that are cut or silent, a full account, full disks, and a server
// that loses its last writes. Besides the guarantees, it checks that no commit has changed,
// that each run found the right files, that each schedule fired once for each of its times,
// that erased text is gone from the disks, and that no removed key is back.
//
// A second test takes all three servers back by a few seconds. Each thread must go on, and
// must say that it has lost events if its agents did more than its journal has.
//
// It does not cover recover, repositories, attachments, retention, orderly shutdowns,
// encrypted stores, or any isolation but the host's default. No erasure meets a fault of a
// server, and Raft's logs are not searched for erased text.
//
// -chaos.seed repeats the faults, their targets and their times. It cannot repeat
// how the processes are scheduled, so a failed test keeps its folder and says where.
// That has each process's log and disk, each thread's events, the agents' evidence, a
// diary of the faults, and the servers' own view at each wait that was in vain.
// -chaos.only and -chaos.except then narrow the kinds of fault.
package chaos
