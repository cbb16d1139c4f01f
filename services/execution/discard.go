package execution

import (
	"errors"
	"os"
	"strconv"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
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
