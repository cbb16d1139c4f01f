// Package shim runs a program under a supervisor that can prove that the
// program and all its descendants are dead.
//
// Agents start shell commands, and those leave: by &, nohup, setsid or a double
// fork. Signalling the agent, or its process group, says nothing about them.
// So the node re-executes its own binary as the shim, the shim starts the
// agent, and Linux hands it every orphan. /proc only tells the shim whom
// to signal. The proof is always Linux's own word that nobody is left.
//
// # What each isolation proves
//
// With [Namespace] the shim is process 1 of a new PID namespace. No process can
// leave one, and Linux kills all its members before process 1 is gone, so
// even a shim that was killed leaves a proof. A node that is not root needs a
// user namespace for this, in which setuid programs such as sudo do not work.
//
// With [Subreaper] orphans become the shim's children, and the tree is dead
// when wait fails with ECHILD. If the shim is killed first they pass to init,
// and nothing is proven until the machine reboots.
//
// With [ProcessGroup] the proof is that the agent's process group is empty. A
// process that left the group is neither signalled nor counted.
//
// # Failure model
//
// The node may crash. Its end of the control pipe closes, and the shim kills
// the tree at once and notes the proof in the record, where [Prove] finds it.
//
// The node may freeze, or lose its lease. Each heartbeat is a deadline on a
// clock that both processes share and that counts suspend, so no delay on
// either side can lengthen it. When it passes, the shim kills the tree.
//
// A node that shares its process with dispatch cannot be given up on, so its trees
// have no deadline: see [Spec.SuspendAfter]. They still die with it.
//
// The shim may be killed or stopped. The first is covered above. A stopped
// shim enforces no deadline until it is continued, which [Tree.Kill] does.
//
// A process may be unkillable, because it is stuck in a system call or belongs to
// another user. The shim keeps trying and proves nothing meanwhile.
//
// # Walls
//
// The shim has package sandbox raise a [Spec]'s walls, and holds the tree to their limits on
// memory and processes. Without walls, a tree has its user's access to all files and daemons,
// and what it asks of one such as Docker, systemd or cron is out of the proof's reach.
package shim
