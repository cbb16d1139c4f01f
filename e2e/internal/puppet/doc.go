// Package puppet is an ACP agent whose every step a test decides.
//
// Belay starts it like any other agent, and talks to a real process over real
// pipes. That process (package body) only lends its pipes, signals and children
// to the test, over a unix socket. The protocol is spoken here, in raw JSON-RPC
// lines, so that a test waits on what the agent has really received:
//
//	turn := d.Puppet.Turn()            // waits for a session/prompt
//	ask := turn.Ask("c1", "sleep 600") // announces a call, and asks permission
//	require.Equal(t, "allow", ask.Outcome())
//	shell := turn.Shell("sleep 600")
//	thread.AwaitStop(thread.Stop())
//	require.False(t, shell.Alive())
//
// [Turn.Tools] starts the MCP server that Belay declared, as a child of the process,
// and [Voice.Elicit] puts a question over ACP. [Voice.Spawn] starts a native subagent,
// and [Tools.StartTask] delegates. [Process.Wake] begins a turn with no prompt.
//
// Left alone, the puppet shakes hands as its [Traits] say, ends its turn when it
// is cancelled, and dies of SIGTERM. To hold a teardown up, give the node a long
// cancel_grace, call [Turn.IgnoreCancel], and later [Turn.EndCancelled].
//
// Methods that wait fail the test after [Patience], so call them from the test's
// own goroutine.
package puppet
