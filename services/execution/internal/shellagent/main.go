// Package shellagent is an ACP agent that needs no model and no key.
package shellagent

// Name is the argv[0] under which Belay's executable acts as the shell agent.
const Name = "belay-shell-agent"
