package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// state is what the node knows of a folder. Writing it is the one step that makes a
// checkpoint count. A folder that has never had a file has none.
type state struct {
	// Checkpoint is the latest. It may be ahead of the journal's.
	contracts.Checkpoint
	Phase phase `json:"phase,omitempty"`
	// First is the commit of the folder as it began, which only its shadow has.
	First string `json:"first,omitempty"`
	// Top and Branch are those of a worktree.Folder.
	Top    string `json:"top,omitempty"`
	Branch string `json:"branch,omitempty"`
	SetUp  bool   `json:"set_up,omitempty"`
	// Rewind is the latest, as far as it has come. A chore can be given twice, and must
	// then still lead back to what it found the first time.
	Rewind *wire.ChoreDone `json:"rewind,omitempty"`
	// RewindBegan is when that first looked at the folder.
	RewindBegan time.Time `json:"rewind_began,omitzero"`
}

// phase is how far a new folder has come. No agent works in one that is not complete.
type phase string

const (
	making    phase = "making"
	restoring phase = "restoring"
	complete  phase = ""
)

// local returns where the shadow has a checkpoint's state.
func (s state) local(c contracts.Checkpoint) contracts.Checkpoint {
	if c.Commit == "" {
		c.Commit = s.First
	}
	return c
}

// follow takes the journal's checkpoint, unless the folder's own is later. A report may
// be on its way, or lost.
func (s *state) follow(known contracts.Checkpoint) {
	if known == (contracts.Checkpoint{}) || known.Start() == s.Start() && known.Number < s.Number {
		return
	}
	if known.Start() != s.Start() {
		s.First = ""
	}
	s.Checkpoint = known
}

// readState takes a damaged state for none, as the journal has all that matters.
func readState(file string) (s state, found bool, err error) {
	content, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, false, err
	}
	if json.Unmarshal(content, &s) != nil {
		return state{}, false, nil //nolint:nilerr // See above.
	}
	return s, true, nil
}

// write lasts through a power cut. Otherwise a folder that was half restored could pass for the agent's work.
func (s state) write(file string) error {
	if err := disk.WriteJSON(file+".new", s); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// stateFormat1 is the file state.json, which a node of format 1 kept in the shadow.
type stateFormat1 struct {
	contracts.Checkpoint
	Tree string `json:"tree"`
	Top  string `json:"top,omitempty"`
}

// migrate moves a state of format 1 out of the shadow, which workers can write to.
func (f *Folder) migrate(ctx context.Context) (s state, found bool, err error) {
	var old stateFormat1
	content := gitdir.ReadSmall(filepath.Join(f.shadow, "state.json"))
	if json.Unmarshal([]byte(content), &old) != nil || !git.IsID(old.Tree) {
		return s, false, nil
	}
	_, undone := os.Lstat(filepath.Join(f.shadow, "setup-done"))
	s = state{Checkpoint: old.Checkpoint, Top: old.Top, Branch: f.last.Branch, SetUp: undone == nil}

	// That shadow borrowed from the mirror, which is out of a worker's sight.
	obsolete := []string{"state.json", "setup-done", "index-" + old.Tree}
	borrowed := strings.TrimSpace(gitdir.ReadSmall(filepath.Join(f.shadow, "objects/info/alternates")))
	if _, isMirror := disk.Within(filepath.Join(f.keeper.data, mirrors), borrowed); isMirror {
		f.pin(ctx, borrowed)
		obsolete = append(obsolete, "objects/info/alternates")
	}
	if err := s.write(f.stateFile); err != nil {
		return s, false, err
	}
	shadow, err := os.OpenRoot(f.shadow)
	if err != nil {
		return s, false, err
	}
	defer shadow.Close()
	for _, name := range obsolete {
		err = errors.Join(err, shadow.RemoveAll(name))
	}
	if user := f.keeper.user; user != nil && err == nil {
		err = user.Give(f.shadow)
	}
	return s, true, err
}
