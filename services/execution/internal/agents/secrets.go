package agents

import "github.com/belay-run/belay/pkg/config"

func (*draft) secrets(config.Agent, *ToolServer) []string { return nil }
