// Package projection lists a project's threads, open requests and settled ones.
//
// Each replica follows the journals by itself (replica.go) and folds them into a
// SQLite database of its own (fold.go), from which it answers (api.go, lists.go,
// audit.go).
// The rows and the stream sequence that they reflect change in one transaction,
// so a crash neither skips a commit nor repeats one.
//
// The database holds nothing that the journals do not. Whenever it cannot be
// trusted, it is deleted and made anew.
package projection

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/pkg/api"
	"github.com/belay-run/belay/pkg/service"
)

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	path, release, err := claimDatabase(env.Data)
	if err != nil {
		return fmt.Errorf("%w: give --data a folder that this user can write to", err)
	}
	defer release()

	env.Ready = sync.OnceFunc(env.Ready)
	for {
		err := serve(ctx, env, path)
		if ctx.Err() != nil {
			return nil
		}
		if !needsRebuild(err) {
			return err
		}
		env.Log.Warn("rebuilding the lists from the journals", "database", path, "reason", err)
		if err := removeDatabase(path); err != nil {
			return err
		}
	}
}

// serve works with one database until ctx ends or the database proves unusable.
func serve(ctx context.Context, env service.Env, path string) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r, err := openReplica(ctx, env, path, fail)
	if err != nil {
		return err
	}
	defer r.store.close()

	g, running := errgroup.WithContext(ctx)
	commits := make(chan commit, batchSize)
	g.Go(func() error { return r.read(running, commits) })
	g.Go(func() error { return r.write(running, commits) })
	g.Go(func() error {
		return api.Serve(running, env.Bus.Conn, env.Log, "belay-projection", env.Ready,
			api.ProjectionEndpoint(env.Bus.Conn, r.call))
	})
	err = g.Wait()
	return errors.Join(context.Cause(ctx), err)
}
