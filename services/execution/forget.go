package execution

import (
	"context"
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
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

const sessionsDir = "sessions"

// traces is what a family's conversation leaves on a node outside its workspaces: the
// agents' sessions, and copies of attachments.
type traces struct {
	data    string
	ref     contracts.Ref
	catalog *agents.Catalog
	user    *runas.User
}

func (n *node) tracesOf(ref contracts.Ref) traces { return traces{n.data, ref, n.catalog, n.user} }

func (e *environment) traces() traces { return e.node.tracesOf(e.seat.Ref) }

// note records a session of the environment's agent.
func (e *environment) note(session string) error {
	return e.traces().ledger().Note(sessions.Session{ID: session, Layout: e.layout}, e.epoch)
}

func (t traces) ledger() sessions.Ledger {
	return sessions.Ledger(filepath.Join(t.data, sessionsDir, workspace.FileName(wire.Seat{Ref: t.ref})))
}

// attachments is outside the workspace, which may be the user's own checkout.
func (t traces) attachments(child string) string {
	return filepath.Join(t.data, attachmentsDir, workspace.FileName(wire.Seat{Ref: t.ref, Child: child}))
}

// copyName names the folder that an environment keeps an attachment in.
func copyName(digest [32]byte, epoch uint64) string {
	return fmt.Sprintf("%.*x.%d", wire.DigestLength/2, digest, epoch)
}

// erase removes them all.
func (t traces) erase(ctx context.Context, f wire.Forget, children int) error {
	f.Through = math.MaxUint64
	err := t.forgetSessions(ctx, f)
	if err == nil {
		err = os.RemoveAll(string(t.ledger()))
	}
	return errors.Join(err, t.eachSeat(children, os.RemoveAll))
}

// forget removes those that a redaction names. It may be repeated at any later time.
func (t traces) forget(ctx context.Context, f wire.Forget) error {
	return errors.Join(t.forgetSessions(ctx, f), t.eachSeat(f.Children, func(dir string) error {
		copies, err := os.ReadDir(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, entry := range copies {
			digest, suffix, _ := strings.Cut(entry.Name(), ".")
			epoch, _ := strconv.ParseUint(suffix, 10, 64) // An earlier release's have none.
			if epoch <= f.Through && (f.Attachments == wire.AllAttachments || slices.Contains(strings.Fields(f.Attachments), digest)) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
		return err
	}))
}

func (t traces) eachSeat(children int, visit func(attachments string) error) error {
	err := visit(t.attachments(""))
	for child := 1; child <= min(children, contracts.MaxChildren); child++ {
		err = errors.Join(err, visit(t.attachments("c"+strconv.Itoa(child))))
	}
	return err
}

func (t traces) forgetSessions(ctx context.Context, f wire.Forget) error {
	program, err := shim.Executable()
	if err != nil {
		return err
	}
	remover := sessions.Remover{Program: program}
	if t.user != nil {
		remover.User = &t.user.Credential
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

// forget does a work item that follows a redaction, and reports whether that is done.
func (w *worker) forget(f wire.Forget) bool {
	ctx, cancel := awake.WithTimeout(w.node.serving, w.node.config.CheckoutTimeout)
	defer cancel()
	err := w.node.tracesOf(w.seat.Ref).forget(ctx, f)
	if err != nil {
		w.log.Warn("what was redacted could not be removed", "error", err)
	}
	return err == nil
}
