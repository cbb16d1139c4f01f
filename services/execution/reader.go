package execution

import (
	"context"

	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/service"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// ServeCheckpoints lets the checkpoints in a node's data folder be read, without
// joining as a node, so that no agent starts. It answers for a node of any name, and
// so suits only a deployment that has no other data folder.
func ServeCheckpoints(ctx context.Context, env service.Env) error {
	n := &node{identity: identity{name: "*"}, bus: env.Bus, keeper: workspace.NewKeeper(env.Data, "", config.Execution{}, nil)}
	parts, err := n.serveParts(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = parts.Unsubscribe() }()
	if err := env.Bus.Conn.Flush(); err != nil {
		return err
	}
	env.Ready()
	<-ctx.Done()
	return nil
}
