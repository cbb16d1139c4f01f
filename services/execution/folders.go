package execution

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// discard does a work item that asks for the end of folders, and reports whether that is done.
func (w *worker) discard(d wire.Discard) bool {
	n := w.node
	err := n.keeper.Discard(w.seat, d)
	// A thread that has moved back here may be using its attachments.
	if w.env == nil {
		err = errors.Join(err, os.RemoveAll(n.attachmentsOf(w.seat)))
	}
	for child := 1; child <= min(d.Children, contracts.MaxChildren); child++ {
		err = errors.Join(err, os.RemoveAll(n.attachmentsOf(wire.Seat{Ref: w.seat.Ref, Child: "c" + strconv.Itoa(child)})))
	}
	if err != nil {
		w.log.Warn("a folder could not be removed", "error", err)
	}
	return err == nil
}

// attachmentsOf is outside the workspace, which may be the user's own checkout.
func (n *node) attachmentsOf(seat wire.Seat) string {
	return filepath.Join(n.data, attachmentsDir, workspace.FileName(seat))
}

// serveParts lets dispatch read the checkpoints that stay on this node.
func (n *node) serveParts(ctx context.Context) (*nats.Subscription, error) {
	return n.bus.Conn.Subscribe(wire.PartSubject(n.name), func(msg *nats.Msg) {
		var reply wire.PartReply
		if err := n.readPart(ctx, msg.Data, &reply.Part); err != nil {
			reply.Error = err.Error()
		}
		if answer, err := bus.Message(msg.Reply, reply); err == nil {
			_ = n.bus.Conn.PublishMsg(answer) // The reader asks again.
		}
	})
}

func (n *node) readPart(ctx context.Context, body []byte, part *contracts.Part) error {
	const size = 256 << 10
	var request wire.PartRequest
	if err := contracts.Unmarshal(body, &request); err != nil {
		return err
	}
	if no := request.Check(); no != nil {
		return no
	}
	bundle, err := n.keeper.Kept(request.Ref)(ctx, request.Commit)
	if err != nil {
		return err
	}
	defer bundle.Close()
	file, ok := bundle.(io.ReaderAt)
	if !ok {
		return errors.ErrUnsupported
	}
	part.Data, err = io.ReadAll(io.NewSectionReader(file, int64(min(request.Offset, 1<<62)), size))
	return err
}
