package environment

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

const sessionsDir = "sessions"

// traces is what a family's conversation leaves on a node outside its workspaces: its
// threads' HOMEs (homes.go), the agents' sessions in the user's, and copies of attachments.
type traces struct {
	data    string
	ref     contracts.Ref
	catalog *agents.Catalog
	user    *runas.User
}

func (t traces) ledger() sessions.Ledger {
	return sessions.Ledger(filepath.Join(t.data, sessionsDir, workspace.FileName(wire.Seat{Ref: t.ref})))
}

// attachments is outside the workspace, which may be the user's own checkout.
func (t traces) attachments(child string) string {
	return filepath.Join(t.data, host.AttachmentsDir, workspace.FileName(wire.Seat{Ref: t.ref, Child: child}))
}

// copyName names the folder that an environment keeps an attachment in.
func copyName(digest [32]byte, epoch uint64) string {
	return fmt.Sprintf("%.*x.%d", wire.DigestLength/2, digest, epoch)
}

// keep writes a file for the agent of a thread and an epoch to read.
func (t traces) keep(child string, epoch uint64, name string, data []byte) (path string, err error) {
	path = filepath.Join(t.attachments(child), copyName(sha256.Sum256(data), epoch), name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
		_ = os.Remove(path) // The part that was written would keep a full disk full.
		return path, err
	}
	return path, t.user.Show(path, filepath.Dir(path))
}

// erase removes them all.
func (t traces) erase(ctx context.Context, f wire.Forget, children int) error {
	f.Through = math.MaxUint64
	err := t.forgetSessions(ctx, f)
	if err == nil {
		err = os.RemoveAll(string(t.ledger()))
	}
	err = errors.Join(err, t.forgetHomes(ctx, children, f.Through))
	return errors.Join(err, eachThread(children, func(child string) error { return os.RemoveAll(t.attachments(child)) }))
}

// forget removes those that a redaction names. It may be repeated at any later time.
func (t traces) forget(ctx context.Context, f wire.Forget) error {
	err := errors.Join(t.forgetSessions(ctx, f), t.forgetHomes(ctx, f.Children, f.Through))
	return errors.Join(err, eachThread(f.Children, func(child string) error {
		dir := t.attachments(child)
		copies, err := os.ReadDir(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, entry := range copies {
			digest, suffix, _ := strings.Cut(entry.Name(), ".")
			epoch, _ := strconv.ParseUint(suffix, 10, 64) // An earlier release's have none.
			named := f.Attachments == wire.AllAttachments || slices.Contains(strings.Fields(f.Attachments), digest)
			if named && epoch <= f.Through {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
		return err
	}))
}

// eachThread visits the root of a family that has so many children, and each of those.
func eachThread(children int, visit func(child string) error) error {
	err := visit("")
	for child := 1; child <= min(children, contracts.MaxChildren); child++ {
		err = errors.Join(err, visit("c"+strconv.Itoa(child)))
	}
	return err
}

func (t traces) worker() (w sessions.Worker, err error) {
	if t.user != nil {
		w.User = &t.user.Credential
	}
	w.Program, err = shim.Executable()
	return w, err
}

// forgetSessions removes those that are in the user's own HOME.
func (t traces) forgetSessions(ctx context.Context, f wire.Forget) error {
	remover, err := t.worker()
	if err != nil {
		return err
	}
	// Nothing says which agent had these, but an id is unique among all.
	var unlisted []sessions.Session
	for id := range strings.FieldsSeq(f.Sessions) {
		for _, layout := range t.catalog.Layouts() {
			unlisted = append(unlisted, sessions.Session{ID: id, Layout: layout})
		}
	}
	return errors.Join(t.ledger().Forget(ctx, remover, f.Through), remover.Remove(ctx, unlisted))
}
