// Package harness gives a test a whole Belay of its own: a real NATS server, the
// four services as separate processes, and an agent that the test controls.
//
//	func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }
//
//	func TestReply(t *testing.T) {
//		d := harness.Start(t, harness.Options{Config: "approval: {default: allow}"})
//		thread := d.Thread("t", "puppet")
//		thread.Send("hello")
//		turn := d.Puppet.Turn()
//		turn.Say("hi")
//		turn.End()
//		thread.RequireEnd("r1", contracts.RunCompleted)
//	}
//
// With real agents, put [Main] inside realagents.Isolate, keep [BinVariable], and
// pass the agent's Env as [Options.NodeEnv].
//
// When the test ends, the services are shut down, nodes first. The test fails if
// one of them raced, died or exited badly, if a process of its agents is left, or
// if package verify finds a violation. A run that has started must be able
// to end by then, so leave dispatch running. A test that has failed prints every
// thread's events, what the puppet received, and the services' logs.
//
// Methods fail the test themselves, so call them from its own goroutine.
package harness
