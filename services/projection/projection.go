// Package projection answers what is asked about a project: its threads, their
// events, requests and runs, and what was said in them.
//
// Each replica has a follower (follower.go), which reads the journals and folds them
// (fold.go) into a SQLite database of its own (database.go, schema.go), with a full-text
// index (search.go). A reader (reader.go, queries.go, feeds.go) answers from that, over
// NATS and HTTP. The rows and the stream sequence that they reflect change in one
// transaction, so a crash neither skips a commit nor repeats one.
//
// The database holds nothing that the journals do not, so a deleted family leaves it too.
// It is deleted and made anew whenever it cannot be trusted, or takes room that the store needs.
package projection

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/console"
	"github.com/belay-run/belay/services/projection/internal/httpapi"
	"github.com/belay-run/belay/services/projection/internal/model"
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
	disk := &diskGuard{usage: env.Disk, bus: env.Bus, path: path}
	for {
		err := serve(ctx, env, disk, models, listening)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to end is no failure.
		}
		switch {
		case errors.Is(err, errDiskNearlyFull), lacksRoom(err) && disk.canDropTexts():
			disk.textless = true
			env.Log.Warn("rebuilding the lists without the conversations, to leave the store its room",
				"database", path, "reason", err)
		case lacksRoom(err):
			env.Log.Warn("the lists wait for room on their disk", "database", path, "error", err)
			// Commands over HTTP need no lists, and a delete is one.
			listening()
			_ = retry.Pause(ctx, time.Second) // The next round sees that ctx has ended.
			continue
		case needsRebuild(err):
			disk.textless = disk.textless && !errors.Is(err, errRoomAgain)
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
func serve(ctx context.Context, env service.Env, disk *diskGuard, models reader, listening func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	f, err := openFollower(ctx, env, disk.path, fail)
	if err != nil {
		return err
	}
	defer f.db.close()
	if err := disk.adopt(ctx, f.db, f.applied.Load().sequence == 0); err != nil {
		return err
	}
	models.attach(f)
	defer models.detach()

	g, running := errgroup.WithContext(ctx)
	commits := make(chan commit, batchSize)
	g.Go(func() error { return f.read(running, commits) })
	g.Go(func() error { return f.write(running, commits, disk.check, models.announce) })
	if f.db.textless {
		g.Go(func() error { return disk.awaitRoom(running) })
	}
	g.Go(func() error {
		return api.Serve(running, env.Bus.Conn, env.Log, "belay-projection", listening,
			api.ProjectionEndpoint(env.Bus.Conn, models.call))
	})
	err = g.Wait()
	return errors.Join(context.Cause(ctx), err)
}

// call answers a query that came over NATS, in as much room as its reply has.
func (r reader) call(ctx context.Context, c api.Call) (any, error) {
	r.budget = budget{c.Room, c.Size}
	switch c.Verb {
	case contracts.VerbThreads:
		return respond(ctx, r, c, r.Threads)
	case contracts.VerbRequests:
		return respond(ctx, r, c, r.Requests)
	case contracts.VerbAudit:
		return respond(ctx, r, c, r.Audit)
	case contracts.VerbSchedules:
		return respond(ctx, r, c, r.Schedules)
	case contracts.VerbSearch:
		return respond(ctx, r, c, r.Search)
	case contracts.VerbUsage:
		return respond(ctx, r, c, r.Usage)
	default: // The endpoint passes on no other verb.
		return nil, nil
	}
}

func respond[Q, A any](
	ctx context.Context, r reader, c api.Call, read func(context.Context, string, Q) (A, error),
) (any, error) {
	var query Q
	if no := contracts.Parse(c.Body, &query); no != nil {
		return nil, no
	}
	if err := r.CatchUp(ctx); err != nil {
		return nil, err
	}
	return read(ctx, c.Project, query)
}

// SignInLinkTTL is how long a link from SignInLink works.
const SignInLinkTTL = access.LinkTTL

// SignInLink returns an address that signs a browser in to the console at origin,
// as the holder of a token. The token cannot be read from it.
func SignInLink(origin, token string) string { return access.Link(origin, token) }

// serveHTTP serves the API and the console, if they are configured, until ctx ends.
func serveHTTP(ctx context.Context, env service.Env, models model.Reader, listening func()) error {
	cfg := env.Config.HTTP
	if cfg == nil {
		listening()
		return nil
	}
	routes, pools := http.NewServeMux(), admission.NewPools()
	routes.Handle("/v1/", httpapi.New(models, env.Bus, pools, env.Log))
	routes.Handle("/", console.New(models, env.Bus, pools, env.Log, cfg.OIDC != nil))
	guarded, err := access.Guard(*cfg, env.Log, routes)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, env)
	if err != nil {
		return err
	}
	server := &http.Server{ //nolint:gosec // Guard sets the time-outs.
		Handler:     guarded,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(env.Log.Handler(), slog.LevelWarn),
	}
	admission.Guard(server)
	// Nothing is worth waiting for: streams resume, and commands can be repeated.
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	env.Log.Info("serving HTTP", "address", listener.Addr().String())
	listening()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

func listen(ctx context.Context, env service.Env) (net.Listener, error) {
	if env.Listener != nil {
		return env.Listener, nil
	}
	cfg := env.Config.HTTP
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: set http.listen to a free address of this machine", err)
	}
	if cfg.TLSCert == "" {
		return listener, nil
	}
	certificate, err := tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("%w: set http.tls_cert and http.tls_key to a certificate and its key, as PEM files", err)
	}
	secure := &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	return tls.NewListener(listener, secure), nil
}

const (
	// worthDropping is the size from which it helps to rebuild a database without its texts.
	worthDropping = 4 << 20
	// textRoom is the most that a byte of the journals takes here, with its index and the log.
	textRoom = 6
)

var (
	errDiskNearlyFull = errors.New("its disk is nearly full")
	errRoomAgain      = fmt.Errorf("%w: its disk has room for the conversations again", errUnusable)
)

// diskGuard keeps a database that shares the store's disk, as under belay up, from taking the
// room that Stops and deletes need. Nearly all of it is the events and their index. So
// while the disk is nearly full, it is made again without those.
type diskGuard struct {
	// usage is nil if the store has its own disk.
	usage func() (bus.Usage, error)
	bus   *bus.Bus
	path  string
	// textless is set while the database has no events, or the next is to have none.
	textless bool
}

func (g *diskGuard) canDropTexts() bool {
	if g.usage == nil || g.textless {
		return false
	}
	var size int64
	for _, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(g.path + suffix); err == nil {
			size += info.Size()
		}
	}
	return size > worthDropping
}

// check comes before each transaction.
func (g *diskGuard) check() error {
	if g.usage == nil {
		return nil
	}
	if usage, err := g.usage(); err == nil && usage.Past(bus.ReserveMark) && g.canDropTexts() {
		return errDiskNearlyFull
	}
	return nil
}

// adopt marks a new database as textless if it is to be, and takes an old one as it is.
func (g *diskGuard) adopt(ctx context.Context, db *database, isNew bool) error {
	pragma := tx{db: db, ctx: ctx}
	if isNew && g.textless {
		pragma.exec(`PRAGMA user_version = 1`)
	}
	if pragma.lookUp(`PRAGMA user_version`, nil, &db.textless) {
		g.textless = db.textless
	}
	return pragma.err
}

// awaitRoom ends a database without texts, once those fit with room for new work left.
func (g *diskGuard) awaitRoom(ctx context.Context) error {
	for g.usage != nil && !g.textsFit(ctx) {
		if retry.Pause(ctx, time.Second) != nil {
			return nil //nolint:nilerr // Being told to end is no failure.
		}
	}
	return errRoomAgain
}

func (g *diskGuard) textsFit(ctx context.Context) bool {
	journals, err := g.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return false
	}
	usage, err := g.usage()
	usage.Used += textRoom * int64(journals.CachedInfo().State.Bytes) //nolint:gosec // No store has 2^60 bytes.
	return err == nil && !usage.Past(bus.WorkMark)
}
