package environment

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// carryTime bounds the bringing or the saving of a session, for which a transcript can stand in.
const carryTime = 30 * time.Second

// carrier brings an agent's session into its thread's HOME, and saves it to the store. Whatever
// fails in it costs only the session.
type carrier struct {
	site   *Site
	folder home.Folder
	carry  sessions.Carry
	// layout is that of the user's HOME.
	layout sessions.Layout
	// stays is set for a folder that a sender named. Like its checkpoints, the session stays on the node.
	stays bool

	// current is the session that a later process would restore. It is nil until the agent has one.
	current atomic.Pointer[string]
	// mark is that of the latest copy. failed is set while saves fail, so that the log says so once.
	mark   checkpoint.SessionMark
	failed bool
}

// moveIn readies the thread's HOME for a launch, if that is to have one.
func (e *Environment) moveIn(ctx context.Context, order *wire.Launch, launch *agents.Launch, sandboxed bool) error {
	s := e.site
	folder := s.traces().home(s.seat.Child)
	if !sandboxed {
		e.layout = launch.Sessions
		// What the user's HOME has of it lacks the turns since.
		if readNote[tenancy](folder, tenancyFile).Brought == order.Session {
			order.Session = ""
		}
		return nil
	}
	launch.Furniture.Dir, launch.Furniture.Hide = order.Workspace.Dir, e.Outbox.Hide
	launch.Furniture.Notice = func(text string) {
		s.Log.Warn("a thread's HOME is not as it should be", "finding", text)
		e.blocked(contracts.WallFiles, text)
	}
	if launch.Carry.Home != "" {
		e.carrier = &carrier{
			site: s, folder: folder, carry: launch.Carry, layout: launch.Sessions, stays: order.Workspace.Dir != "",
		}
	}
	return s.traces().moveIn(ctx, s.seat.Child, e.epoch, *order, launch.Carry.Home)
}

// bring returns the session for the agent to restore in a workspace, if there is one.
func (c *carrier) bring(ctx context.Context, order wire.Launch, workspace string) string {
	if c == nil {
		return order.Session
	}
	had, saved := readNote[tenancy](c.folder, tenancyFile), order.Saved
	// An agent names its sessions, and could name one of the user's. These were not named in a sandbox.
	users, noted := c.site.traces().ledger().Find(order.Session)
	elsewhere := order.Session != "" && order.Session != had.Brought && (noted || order.Session == had.Earlier)
	if !noted {
		users = sessions.Session{ID: order.Session, Layout: c.layout}
	}
	if !elsewhere && (order.Session != "" || saved == nil) {
		if mark := readNote[checkpoint.SessionMark](c.folder, markFile); saved != nil && mark.Copy == saved.Copy {
			c.mark = mark
		}
		return order.Session
	}

	var session checkpoint.Session
	err := c.work(ctx, func(ctx context.Context, worker sessions.Worker, place sessions.Place) (err error) {
		if saved != nil {
			session, c.mark, err = checkpoint.LoadSession(ctx, c.site.store().Sessions().Open, saved.Copy)
		} else if len(users.Layout.Folders) > 0 {
			from := place
			from.Users = users.Layout.Folders[0].Path
			session, err = worker.Take(ctx, from, users, workspace)
		}
		if err != nil || len(session.Files) == 0 {
			return err
		}
		had.Brought = session.ID
		if err := worker.Put(ctx, place, c.layout, session, workspace); err != nil {
			return err
		}
		return errors.Join(writeNote(c.folder, tenancyFile, had), writeNote(c.folder, markFile, c.mark))
	})
	if err != nil {
		if ctx.Err() == nil {
			c.site.Log.Warn("a session could not be brought in, so its agent gets a transcript", "error", err)
		}
		c.mark = checkpoint.SessionMark{}
		return ""
	}
	return session.ID
}

// work gives do a worker, and a scratch folder that goes afterwards.
func (c *carrier) work(ctx context.Context, do func(context.Context, sessions.Worker, sessions.Place) error) error {
	ctx, cancel := awake.WithTimeoutCause(ctx, carryTime, fmt.Errorf("it took more than %s", carryTime))
	defer cancel()
	scratch := filepath.Join(c.folder.Path, "scratch")
	worker, err := c.site.traces().worker()
	if err = errors.Join(err, disk.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err == nil && c.folder.User != nil {
		err = c.folder.User.Give(scratch)
	}
	if err == nil {
		err = do(ctx, worker, sessions.Place{Carry: c.carry, Root: c.folder.Home(), Scratch: scratch})
	}
	return errors.Join(err, disk.RemoveAll(scratch))
}

// follow returns a sink that notes each session which the agent goes on in.
func (c *carrier) follow(sink driver.Sink) driver.Sink {
	if c == nil {
		return sink
	}
	return follower{sink, c}
}

type follower struct {
	driver.Sink
	carrier *carrier
}

func (f follower) Put(item wire.Item) {
	if item.Session != nil {
		f.carrier.current.Store(new(item.Session.Session))
	}
	f.Sink.Put(item)
}

// opened notes the agent's first session.
func (c *carrier) opened(session string) {
	if c != nil {
		c.current.CompareAndSwap(nil, &session)
	}
}

// saveSession begins to save the agent's session. The function waits for that, and returns
// what dispatch should hear of it.
func (e *Environment) saveSession(
	ctx context.Context, when lifecycle.Occasion, within time.Duration,
) func() []wire.Item {
	c := e.carrier
	if c == nil || c.stays || when == lifecycle.BeforeRun || c.current.Load() == nil {
		return func() []wire.Item { return nil }
	}
	done := make(chan []wire.Item, 1)
	go func() {
		limited, cancel := awake.WithTimeoutCause(ctx, within, fmt.Errorf("it took more than %s", within))
		defer cancel()
		secrets := e.Outbox.Hidden()
		items, err := c.save(limited, e.folder.Path(), secrets.Text)
		if err != nil && !c.failed && ctx.Err() == nil {
			c.site.Log.Warn("a session could not be saved, so elsewhere its agent would get a transcript",
				"error", secrets.Text(err.Error()))
		}
		c.failed = err != nil
		done <- items
	}()
	return func() []wire.Item { return <-done }
}

func (c *carrier) save(ctx context.Context, workspace string, mask func(string) string) (items []wire.Item, err error) {
	current := sessions.Session{ID: *c.current.Load(), Layout: c.layout}
	err = c.work(ctx, func(ctx context.Context, worker sessions.Worker, place sessions.Place) error {
		session, err := worker.Take(ctx, place, current, workspace)
		if err != nil || len(session.Files) == 0 {
			return err
		}
		size := 0
		for name, content := range session.Files {
			session.Files[name] = []byte(mask(string(content)))
			size += len(session.Files[name])
		}
		if size > checkpoint.MaxSession {
			return sessions.ErrTooLarge
		}
		mark, err := checkpoint.SaveSession(ctx, c.site.store().Sessions(), session, c.mark)
		if err != nil {
			return err
		}
		c.mark, items = mark, []wire.Item{{Kept: &contracts.SessionSaved{Session: session.ID, Copy: mark.Copy}}}
		return writeNote(c.folder, markFile, mark)
	})
	return items, err
}
