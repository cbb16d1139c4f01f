// Package projection answers what is asked about a project: its threads, their
// events, requests and runs, and what was said in them.
//
// Each replica follows the journals by itself (replica.go) and folds them into a
// SQLite database of its own (fold.go, schema.go). One reader (reader.go) answers
// from that, over NATS (api.go) and over HTTP (http.go).
// The rows and the stream sequence that they reflect change in one transaction,
// so a crash neither skips a commit nor repeats one.
//
// The database holds nothing that the journals do not, so a deleted family leaves it
// too (erase.go). Whenever it cannot be trusted, it is deleted and made anew.
package projection

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/service"
)

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	path, release, err := claimDatabase(env.Data)
	if err != nil {
		return fmt.Errorf("%w: give --data a folder that this user can write to", err)
	}
	defer release()

	var listeners atomic.Int32
	listening := func() {
		if listeners.Add(1) == 2 { // NATS and HTTP
			env.Ready()
		}
	}
	models := newReader()
	env.Monitor.Read(models.readGauges)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return serveHTTP(ctx, env, models, listening) })
	g.Go(func() error { return maintain(ctx, env, path, models, sync.OnceFunc(listening)) })
	return g.Wait()
}

// maintain gives models one database after another.
func maintain(ctx context.Context, env service.Env, path string, models reader, listening func()) error {
	thrift := &thrift{disk: env.Disk, bus: env.Bus, path: path}
	for {
		err := serve(ctx, env, thrift, models, listening)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to end is no failure.
		}
		switch {
		case thrift.givesUp(err):
			env.Log.Warn("rebuilding the lists without the conversations, to leave the store its room", "database", path, "reason", err)
		case lacksRoom(err):
			env.Log.Warn("the lists wait for room on their disk", "database", path, "error", err)
			listening() // Commands over HTTP need no lists, and a delete is one.
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
			continue
		case needsRebuild(err):
			thrift.textless = thrift.textless && !errors.Is(err, errRoomAgain)
			env.Log.Warn("rebuilding the lists from the journals", "database", path, "reason", err)
		default:
			return err
		}
		if err := removeDatabase(path); err != nil {
			return err
		}
	}
}

// serve works with one database until ctx ends or the database proves unusable.
func serve(ctx context.Context, env service.Env, thrift *thrift, models reader, listening func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r, err := openReplica(ctx, env, thrift.path, fail)
	if err != nil {
		return err
	}
	defer r.store.close()
	if err := thrift.adopt(ctx, r.store, r.applied.Load().sequence == 0); err != nil {
		return err
	}
	models.attach(r)
	defer models.detach()

	g, running := errgroup.WithContext(ctx)
	commits := make(chan commit, batchSize)
	g.Go(func() error { return r.read(running, commits) })
	g.Go(func() error { return r.write(running, commits, thrift.admit, models.announce) })
	if r.store.textless {
		g.Go(func() error { return thrift.awaitRoom(running) })
	}
	g.Go(func() error {
		return api.Serve(running, env.Bus.Conn, env.Log, "belay-projection", listening,
			api.ProjectionEndpoint(env.Bus.Conn, models.call))
	})
	err = g.Wait()
	return errors.Join(context.Cause(ctx), err)
}
