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
// docs/testing.md lists the faults and the checks.
//
// -chaos.seed repeats the faults, their targets and their times. It cannot repeat
// how the processes are scheduled, so a failed test keeps its folder and says where.
// That has each process's log and disk, each thread's events, the agents' evidence, a
// diary of the faults, and the servers' own view at each wait that was in vain.
package chaos
