package execution

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// witness is a folder with, for each seat, the state that its agent last got an order from.
// If the store loses that commit while the node restarts too, nothing else shows that the
// agent has had the message. The files are not synced, which would delay every prompt.
type witness string

const (
	witnessDir        = "seen"
	testimoniesAtOnce = 32
)

type testimony struct {
	Seat  wire.Seat  `json:"seat"`
	Stamp wire.Stamp `json:"stamp"`
}

func (w witness) file(seat wire.Seat) string {
	return filepath.Join(string(w), workspace.FileName(seat))
}

// deposition writes one seat's file. It keeps that open, as every prompt waits for a write.
type deposition struct {
	path string
	seat wire.Seat
	// file is nil until the first write, and size is that of the last.
	file *os.File
	size int
}

func (w witness) depose(seat wire.Seat) *deposition {
	return &deposition{path: w.file(seat), seat: seat}
}

func (d *deposition) keep(stamp wire.Stamp) error {
	content, err := contracts.JSON.Marshal(testimony{d.seat, stamp})
	if err == nil && d.file == nil {
		d.file, err = os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	// Some file systems sync a file that is emptied and written again.
	if _, err = d.file.WriteAt(content, 0); err == nil && len(content) != d.size {
		err = d.file.Truncate(int64(len(content)))
	}
	if d.size = len(content); err != nil {
		d.size = 0
	}
	return err
}

func (d *deposition) close() {
	if d.file != nil {
		_ = d.file.Close() // Each write has had its own error.
	}
}

// recall takes a file that cannot be read for none.
func (w witness) recall(seat wire.Seat) []wire.Stamp {
	if t, ok := readTestimony(w.file(seat)); ok {
		return []wire.Stamp{t.Stamp}
	}
	return nil
}

func readTestimony(file string) (t testimony, ok bool) {
	content, err := os.ReadFile(file)
	return t, err == nil && contracts.Unmarshal(content, &t) == nil && t.Seat.Check() == nil
}

// forget removes the files of a family that has so many children.
func (w witness) forget(ref contracts.Ref, children int) error {
	err := os.RemoveAll(w.file(wire.Seat{Ref: ref}))
	for child := 1; child <= min(children, contracts.MaxChildren); child++ {
		err = errors.Join(err, os.RemoveAll(w.file(wire.Seat{Ref: ref, Child: "c" + strconv.Itoa(child)})))
	}
	return err
}

// latest returns the testimonies that a loss can concern.
func (w witness) latest(log *slog.Logger) (all []testimony) {
	entries, err := os.ReadDir(string(w))
	if err != nil {
		log.Warn("what this node last saw cannot be read", "error", err)
	}
	var end int64
	for _, entry := range entries {
		if t, ok := readTestimony(filepath.Join(string(w), entry.Name())); ok {
			all, end = append(all, t), max(end, t.Stamp.At)
		}
	}
	return slices.DeleteFunc(all, func(t testimony) bool { return time.UnixMicro(end).Sub(time.UnixMicro(t.Stamp.At)) > times.LossReach })
}

// testify tells dispatch what this node has seen, each time that it connects. A thread whose
// commits are lost may look idle, and would get no other report before its next run.
func (n *node) testify(ctx context.Context) {
	for ctx.Err() == nil {
		connection, cancel := n.bus.UntilReconnect(ctx)
		n.mu.Lock()
		workers := maps.Clone(n.workers)
		n.mu.Unlock()
		// Several go at once, so that a family which is slow to answer keeps no other waiting.
		var telling errgroup.Group
		telling.SetLimit(testimoniesAtOnce)
		tell := func(seat wire.Seat, report wire.Report) {
			report.Child, report.Incarnation = seat.Child, n.incarnation
			telling.Go(func() error {
				return retry.Do(connection, n.log, "report on "+seat.Key(), func() error {
					_, err := n.bus.Submit(connection, wire.FromNode, seat.Ref, n.name, report)
					return err
				})
			})
		}
		for _, key := range slices.Sorted(maps.Keys(workers)) {
			tell(workers[key].seat, workers[key].link.testimony())
		}
		for _, t := range n.witness.latest(n.log) {
			if workers[t.Seat.Key()] == nil {
				tell(t.Seat, wire.Report{Seen: []wire.Stamp{t.Stamp}})
			}
		}
		_ = telling.Wait() // They fail only with the context.
		<-connection.Done()
		cancel()
	}
}
