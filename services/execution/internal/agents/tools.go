package agents

import (
	"fmt"
	"time"
)

// ToolServer is an MCP server that the agent starts as a child process.
type ToolServer struct {
	Name, Command string
	Args          []string
	// Secret must be in its environment, as SecretName.
	SecretName, Secret string
	// Tools are the names of all that it offers.
	Tools []string
}

const (
	// usualToolTimeout is that of most MCP clients.
	usualToolTimeout = time.Minute
	// longestToolTimeout stays under 2³¹ ms, beyond which a JavaScript timer fires at once.
	longestToolTimeout = 24 * 24 * time.Hour
)

// toolNames spells each tool as an agent does, from the server's name and its
// own. A pattern would also match the tools of a server named belay__x.
func (s *ToolServer) toolNames(format string) []string {
	names := make([]string, len(s.Tools))
	for i, tool := range s.Tools {
		names[i] = fmt.Sprintf(format, s.Name, tool)
	}
	return names
}
