// Package realagents lets tests run the real Claude, Codex, Gemini, opencode and
// Qwen Code through Belay's presets, offline and without a key.
//
// Install the agents once:
//
//	scripts/install-agents.sh .tools codex opencode gemini qwen claude
//
// The agents are other people's programs, so they only ever run in a network
// namespace that has nothing but loopback. [Isolate] moves the whole test
// binary there, and with it the servers and services that the tests start:
//
//	func TestMain(m *testing.M) { os.Exit(realagents.Isolate(m.Run)) }
//
// [Setup] then makes a user for one agent, and gives the environment of a node
// that runs as that user. The node needs no configuration:
//
//	agent := realagents.Setup(t, "codex")
//	node := exec.Command(belay, "up", "--port", "0", "--http-port", "0")
//	node.Env = agent.Env
//
// Messages to the agent are directives for the scripted model, such as
// "RUN: touch x": package model lists them. The user's own settings say never
// to ask, so a permission request shows that the preset overrode them.
//
// Match the agent's words with Contains: Codex puts a warning about the unknown
// model before each answer, and every agent wraps tool results in its own way.
// Allow a minute for an agent to start on a busy machine.
//
// Setup skips the test, and says why, if the agent is not installed or the
// machine allows no namespace. With CI=true it fails the test instead. Claude
// is not open source, so keep its tests apart from those that run by default.
package realagents
