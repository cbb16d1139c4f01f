// Package service is the frame around each of Belay's four services: flags,
// configuration, logging, the connection and signals.
package service

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/nats-io/nats.go"
	"golang.org/x/term"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/version"
)

// Env is what a service runs with.
type Env struct {
	Bus    *bus.Bus
	Config config.Config
	// ConfigFile is where Config was read from, or empty.
	ConfigFile string
	// Secrets are further files and folders of the deployment, which agents must not see.
	Secrets []string
	// Data is a folder for this service alone. It may not exist yet.
	Data string
	Log  *slog.Logger
	// Listener, if set, is where to serve plain HTTP, in place of Config.HTTP.Listen.
	Listener net.Listener
	// Disk, if set, measures the disk that the store is on.
	Disk func() (bus.Usage, error)
	// Ready is called once, when the service takes work.
	Ready func()
	// Hurry, if set, is closed when a service that is ending is not to wait for its work.
	Hurry <-chan struct{}
	// Agents, if set, keeps a node from starting any run until it is closed. The node
	// saves, rewinds and removes folders meanwhile.
	Agents <-chan struct{}
	// Resident is set if NATS and all the services run in this process.
	Resident *Resident
	// Monitor is nil unless health and metrics are served.
	Monitor *monitor.Monitor
	// Tracing is set if spans are to be sent where the OTEL_ variables say.
	Tracing bool
}

// StoreLimits are those for a service's gauge, with its way to find the servers' own.
func (e Env) StoreLimits(servers func(context.Context) (int64, error)) bus.Limits {
	return bus.Limits{Stated: int64(e.Config.NATS.MaxStore), Servers: servers, Disk: e.Disk}
}

// Run is a service. It blocks until ctx ends and it has stopped its work.
type Run func(ctx context.Context, env Env) error

// Main runs a service as a process of its own, and returns the exit code.
//
// Each service keeps a subfolder with its name under `--data`, so the four can share one. Projection's has a
// database for each replica, which you can delete while they are stopped. The services and the `belay` command
// read these variables:
//
//   - `NATS_URL` is the server, or several with commas between them. The default is `nats://127.0.0.1:4222`. A
//     service waits until it can be reached.
func Main(name string, run Run) int {
	flags := flag.NewFlagSet("belay-"+name, flag.ContinueOnError)
	file := flags.String("config", "", "the configuration `file`")
	data := flags.String("data", "belay-data", "the `folder` for what the service keeps on this machine")
	address := flags.String("monitor", "", "serve /healthz, /readyz and /metrics at this `address`, such as :8421")
	tellVersion := flags.Bool("version", false, "print the version, and exit")
	flags.Usage = func() {
		fmt.Fprintf(flags.Output(), "Usage: belay-%s [--config FILE] [--data DIR] [--monitor ADDRESS]\n\n"+
			"NATS_URL says where NATS is, NATS_CREDS or NATS_NKEY who this is, and NATS_CA,\n"+
			"NATS_CERT and NATS_KEY how to use TLS.\n\n", name)
		flags.PrintDefaults()
	}
	switch err := flags.Parse(os.Args[1:]); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		flags.Usage()
		return 2
	case *tellVersion:
		fmt.Println(flags.Name(), version.String())
		return 0
	}

	ctx, hurry, stop := signals()
	defer stop()

	// A service's heap is so small that the collector would run many times a second.
	// This is never touched, so it takes no memory itself.
	defer runtime.KeepAlive(make([]byte, 8<<20))

	log := newLog(os.Stderr, name)
	slog.SetDefault(log) // What libraries print is JSON too.
	cfg, err := config.Load(*file)
	credentials, unreadable := bus.Credentials()
	watcher, notListening := monitor.Listen(ctx, *address, log, name)
	if err = cmp.Or(err, unreadable, notListening, MakeWay(*data, cfg)); err == nil {
		defer watcher.Close()
		env := Env{
			Config: cfg, ConfigFile: *file, Data: filepath.Join(*data, name), Log: log,
			Monitor: watcher, Tracing: Tracing(), Hurry: hurry, Ready: func() { log.Info("ready") },
		}
		err = Serve(ctx, name, cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), env, run, credentials...)
	}
	switch {
	case err == nil:
		return 0
	case term.IsTerminal(int(os.Stderr.Fd())):
		fmt.Fprintf(os.Stderr, "belay-%s: %v\n", name, err)
	default:
		log.Error("exiting", "error", err)
	}
	return 1
}

// signals ends ctx at the first signal, and closes hurry at the second. A third
// ends the process at once.
func signals() (ctx context.Context, hurry <-chan struct{}, stop func()) {
	ctx, end := context.WithCancel(context.Background())
	heard, second := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(heard, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-heard
		end()
		<-heard
		signal.Stop(heard)
		close(second)
	}()
	return ctx, second, end
}

// Serve connects to NATS, waiting for it if need be, and runs the service with
// env and that connection.
func Serve(ctx context.Context, name, servers string, env Env, run Run, opts ...nats.Option) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	errClosed := errors.New("NATS closed the connection")

	patience := times.LinkPatience(env.Config.Execution.NodeTTL)
	var causes []string // Each is logged once in an outage. The handlers run one at a time.
	conn, err := nats.Connect(servers, append([]nats.Option{
		nats.Name("belay-" + name),
		nats.CustomInboxPrefix(bus.InboxPrefix(name)),
		nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(times.ReconnectWait),
		nats.ReconnectJitter(times.ReconnectJitter, times.ReconnectJitter), // With TLS, the default is a second.
		nats.PingInterval(patience),
		nats.Timeout(patience),
		nats.ClosedHandler(func(c *nats.Conn) {
			fail(fmt.Errorf("%w (%w): check NATS_URL and NATS_CREDS", errClosed, c.LastError()))
		}),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				env.Log.Warn("lost NATS", "error", err)
			}
		}),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) {
			if cause := err.Error(); !slices.Contains(causes, cause) && len(causes) < 16 {
				causes = append(causes, cause)
				env.Log.Warn("cannot reach NATS", "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { causes = nil }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { env.Log.Warn("NATS reports", "error", err) }),
	}, opts...)...)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return errors.New("NATS_URL is not a URL: give nats://HOST:PORT, with any password percent-encoded")
	}
	if err != nil {
		return fmt.Errorf("connect to NATS: %w", err)
	}
	defer conn.Close()
	env.Ready = reportReadiness(ctx, name, conn, env)
	if !conn.IsConnected() {
		env.Log.Warn("waiting for NATS at NATS_URL")
	}

	if env.Bus, err = bus.Open(ctx, conn, env.Config.NATS.Replicas, env.Log); err == nil {
		err = run(ctx, env)
	}
	if cause := context.Cause(ctx); errors.Is(cause, errClosed) {
		return cause
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// Tracing reports whether the environment names a collector for spans.
func Tracing() bool {
	collector := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
	return collector != "" && os.Getenv("OTEL_SDK_DISABLED") != "true"
}

// reportReadiness lets the monitor see whether the service takes work. It returns
// the function that the service is to call in place of env.Ready.
func reportReadiness(ctx context.Context, name string, conn *nats.Conn, env Env) func() {
	var started atomic.Bool
	env.Monitor.Check(name, func() error {
		switch {
		case ctx.Err() != nil:
			return errors.New("shutting down")
		case !conn.IsConnected():
			return errors.New("not connected to NATS")
		case !started.Load():
			return monitor.ErrStarting
		}
		return writable(ctx, name, conn)
	})
	return func() {
		started.Store(true)
		env.Ready()
	}
}

// writable has dispatch try the store. A store that is only nearly full takes writes.
func writable(ctx context.Context, name string, conn *nats.Conn) error {
	health, err := bus.AskHealth(ctx, conn)
	switch {
	case err != nil:
		return nil //nolint:nilerr // The services start in any order, and dispatch has a readiness of its own.
	case name == "projection" && health.TakesCommands:
		return nil // It would get no more requests, and a Stop over HTTP could still succeed.
	}
	return health.Err()
}

// newLog returns a service's logger.
func newLog(to io.Writer, name string) *slog.Logger {
	return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{ReplaceAttr: redact})).With("service", name)
}

var userinfo = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^\s/]*@`) })

// redact takes the credentials out of the URLs that an error
// quotes. Libraries word their errors as they like.
func redact(_ []string, a slog.Attr) slog.Attr {
	if err, ok := a.Value.Any().(error); ok {
		return slog.String(a.Key, userinfo().ReplaceAllString(err.Error(), "://***@"))
	}
	return a
}

// MakeWay creates the missing folders above a data folder so that the user of
// execution.run_as can pass through them. Whichever service came first would
// otherwise close them to all but itself. Folders that exist keep their modes.
func MakeWay(data string, cfg config.Config) error {
	if cfg.Execution.RunAs == "" {
		return nil
	}
	if err := makePassable(filepath.Dir(filepath.Clean(data))); err != nil {
		return fmt.Errorf("make the folders above %s: %w: choose another data folder", data, err)
	}
	return nil
}

func makePassable(dir string) error {
	const passable = 0o711
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makePassable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, passable); err != nil {
		return err
	}
	return os.Chmod(dir, passable) // The umask may have taken bits away.
}

// Resident is the node of a deployment that is all one process. Dispatch cannot outlive
// that node, nor run while it is frozen, and so needs no heartbeat to know that it lives.
type Resident struct {
	node atomic.Pointer[contracts.Node]
}

// Set takes the node when it joins, and nil when it leaves.
func (r *Resident) Set(node *contracts.Node) {
	if r != nil {
		r.node.Store(node)
	}
}

// Incarnation is empty unless the node of that name runs in this process.
func (r *Resident) Incarnation(name string) string {
	if r == nil {
		return ""
	}
	if node := r.node.Load(); node != nil && node.Name == name {
		return node.Incarnation
	}
	return ""
}
