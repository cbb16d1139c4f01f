package execution

import (
	"context"
	"errors"
	"io"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// ServeCheckpoints lets the checkpoints in a node's data folder be read, without
// joining as a node, so that no agent starts. It answers for a node of any name, and
// so suits only a deployment that has no other data folder.
func ServeCheckpoints(ctx context.Context, env service.Env) error {
	parts, err := serveParts(ctx, env.Bus.Conn, "*", workspace.NewKeeper(env.Data, "", config.Execution{}, nil))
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

// serveParts lets dispatch read the checkpoints that stay on a node, a part at a time.
func serveParts(ctx context.Context, conn *nats.Conn, node string, k *workspace.Keeper) (*nats.Subscription, error) {
	return conn.Subscribe(wire.PartSubject(node), func(msg *nats.Msg) {
		var reply wire.PartReply
		if err := readPart(ctx, k, msg.Data, &reply.Part); err != nil {
			reply.Error = err.Error()
		}
		if answer, err := bus.Message(msg.Reply, reply); err == nil {
			_ = conn.PublishMsg(answer) // The reader asks again.
		}
	})
}

func readPart(ctx context.Context, keeper *workspace.Keeper, body []byte, part *contracts.Part) error {
	const size = 256 << 10
	var request wire.PartRequest
	if err := contracts.Unmarshal(body, &request); err != nil {
		return err
	}
	if no := request.Check(); no != nil {
		return no
	}
	bundle, err := keeper.Kept(request.Ref)(ctx, request.Commit)
	if err != nil {
		return err
	}
	defer bundle.Close()
	file, ok := bundle.(io.ReaderAt)
	if !ok {
		return errors.ErrUnsupported
	}
	offset := int64(min(request.Offset, 1<<62)) //nolint:gosec // The min makes it fit.
	part.Data, err = io.ReadAll(io.NewSectionReader(file, offset, size))
	return err
}
