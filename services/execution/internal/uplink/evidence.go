package uplink

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// Evidence is a folder with, for each thread, the state that its agent last got an order from.
// If the store loses that commit while the node restarts too, nothing else shows that the
// agent has had the message. The files are not synced, which would delay every prompt.
type Evidence string

// lastSeen is the content of a file.
type lastSeen struct {
	Seat  wire.Seat  `json:"seat"`
	Stamp wire.Stamp `json:"stamp"`
}

func (e Evidence) file(seat wire.Seat) string {
	return filepath.Join(string(e), workspace.FileName(seat))
}

// Forget removes a thread's file.
func (e Evidence) Forget(seat wire.Seat) error { return os.RemoveAll(e.file(seat)) }

// recall takes a file that cannot be read for none.
func (e Evidence) recall(seat wire.Seat) []wire.Stamp {
	if last, ok := readLastSeen(e.file(seat)); ok {
		return []wire.Stamp{last.Stamp}
	}
	return nil
}

// recent returns the files that a loss can concern.
func (e Evidence) recent(log *slog.Logger) (all []lastSeen) {
	entries, err := os.ReadDir(string(e))
	if err != nil {
		log.Warn("what this node last saw cannot be read", "error", err)
	}
	var newest int64
	for _, entry := range entries {
		if last, ok := readLastSeen(filepath.Join(string(e), entry.Name())); ok {
			all, newest = append(all, last), max(newest, last.Stamp.At)
		}
	}
	horizon := time.UnixMicro(newest).Add(-times.LossReach)
	return slices.DeleteFunc(all, func(last lastSeen) bool { return time.UnixMicro(last.Stamp.At).Before(horizon) })
}

func readLastSeen(file string) (last lastSeen, ok bool) {
	content, err := os.ReadFile(file)
	return last, err == nil && contracts.Unmarshal(content, &last) == nil && last.Seat.Check() == nil
}

// EvidenceFile writes one thread's file. It keeps that open, as every prompt waits for a write.
type EvidenceFile struct {
	path string
	seat wire.Seat
	// file is nil until the first write, and size is that of the last.
	file *os.File
	size int
}

// File returns the writer for a thread.
func (e Evidence) File(seat wire.Seat) *EvidenceFile {
	return &EvidenceFile{path: e.file(seat), seat: seat}
}

// Write replaces the state in the file.
func (f *EvidenceFile) Write(stamp wire.Stamp) error {
	content, err := contracts.JSON.Marshal(lastSeen{f.seat, stamp})
	if err == nil && f.file == nil {
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	// Some file systems sync a file that is emptied and written again.
	if _, err = f.file.WriteAt(content, 0); err == nil && len(content) != f.size {
		err = f.file.Truncate(int64(len(content)))
	}
	f.size = len(content)
	if err != nil {
		f.size = 0
	}
	return err
}

// Close follows the last write.
func (f *EvidenceFile) Close() {
	if f.file != nil {
		_ = f.file.Close() // Each write has had its own error.
	}
}
