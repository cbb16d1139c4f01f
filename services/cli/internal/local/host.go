//go:build unix

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/approval"
	"github.com/belay-run/belay/services/dispatch"
	"github.com/belay-run/belay/services/execution"
	"github.com/belay-run/belay/services/projection"
)

// host is the process that runs a deployment.
type host struct {
	Options
	server *broker
	token  string
	// secrets are hidden from agents.
	secrets []string
	// listener is for HTTP.
	listener net.Listener
	// fail shuts the deployment down because a service has ended.
	fail context.CancelCauseFunc
	// agents is closed once the node may start runs.
	agents   chan struct{}
	resident service.Resident
	// stops end the services, in the order that they were started.
	stops []func()
}

// Serve runs NATS and the four services, and calls use once they are ready. It
// shuts them down when use returns, which use must do when its context ends.
func Serve(ctx context.Context, opts Options, use func(context.Context, Address) error) error {
	h := &host{Options: opts, secrets: []string{string(opts.Folder)}}
	if http := h.Config.HTTP; http != nil && http.TLSKey != "" {
		h.secrets = append(h.secrets, http.TLSKey) // The node may not get that section.
	}
	if _, err := os.Stat(UserFile()); err == nil {
		h.secrets = append(h.secrets, UserFile()) // It holds the rules of other deployments, if not of this one.
	}
	if len(h.Config.Execution.WorkspaceRoots) == 0 {
		h.Config.Execution.WorkspaceRoots = []string{"/"}
	}
	// The first that matches counts, so the configured ones keep their setup commands.
	h.Config.Execution.Repositories = append(h.Config.Execution.Repositories, config.Repository{URL: config.AnyRepository})
	if err := service.MakeWay(string(h.Folder), h.Config.Config); err != nil {
		return err
	}
	// The guests' lock is let go last, so that the next visitor finds the folder free.
	guests, err := h.Folder.open(guestsLock)
	if err != nil {
		return err
	}
	defer guests.Close()
	lock, err := h.Folder.open(hostLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if !tryLock(lock, unix.LOCK_EX) {
		return h.Folder.inUse()
	}
	reserve := &reserve{folder: h.Folder}
	reserve.adjust()
	if err := reserve.makeRoom(); errors.Is(err, unix.ENOSPC) {
		return h.Folder.full()
	}
	if err := h.Folder.remember(h.Config); err != nil {
		return err
	}
	if !h.OnDemand { // Whoever starts `belay up` has chosen for all threads.
		if err := h.Folder.allRunUnder(h.Config.File); err != nil {
			return err
		}
	}

	if h.token, err = h.Folder.token(); err != nil {
		return err
	}
	if h.server, err = startBroker(ctx, reserve, h.token, h.Ports, h.Log); err != nil {
		return err
	}
	defer h.server.close()
	if len(h.HTTPPorts) == 0 {
		h.Config.HTTP = nil
	} else {
		if err := h.listenHTTP(ctx); err != nil {
			return err
		}
		defer h.listener.Close()
	}

	serving, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	h.fail = fail
	defer h.stopServices()
	err = h.serve(serving, guests, use)
	if ctx.Err() != nil {
		return nil // To be told to shut down is no failure.
	}
	return cmp.Or(context.Cause(serving), err)
}

func (f Folder) full() error { return fmt.Errorf("the disk of %s is full: free some room there", f) }

func (f Folder) inUse() error {
	switch d, ok := f.running(); {
	case !ok:
		return fmt.Errorf("another Belay is starting or stopping in %s: try again, or give --data another folder", f)
	case d.OnDemand:
		return fmt.Errorf("a command such as `belay run` is using %s: wait for it to end, or give --data another folder", f)
	default:
		return fmt.Errorf("another `belay up` (pid %d) is using %s: "+
			"use that one, stop it, or give --data another folder", d.PID, f)
	}
}

func (h *host) serve(ctx context.Context, guests *os.File, use func(context.Context, Address) error) error {
	h.Config.Execution.DrainTimeout = 0 // Someone at a terminal waits for the end.
	h.start(ctx, "dispatch", dispatch.Run)
	h.start(ctx, "approval", approval.Run)
	h.start(ctx, "projection", projection.Run)
	h.stops = append(h.stops, h.server.awaitCommands, h.sayAgentsEnded)
	// The node comes last so that it stops first, while dispatch can still record its teardowns.
	h.agents = make(chan struct{})
	allowAgents := sync.OnceFunc(func() { close(h.agents) })
	join := sync.OnceFunc(func() { h.start(ctx, "execution", execution.Run) })
	startNode := func(agents bool) {
		if agents {
			allowAgents()
		}
		join()
	}
	if h.OnDemand {
		h.start(ctx, "execution", execution.ServeCheckpoints) // A folder's diff is read from its node.
		var end func()
		var err error
		if ctx, end, err = h.serveVisitors(ctx, guests, startNode); err != nil {
			return err
		}
		defer end()
	} else {
		startNode(true)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	address := url.URL{Scheme: "nats", User: url.User(h.token), Host: h.server.address.String()}
	d := Deployment{
		Address: Address{NATSURL: address.String(), Token: h.token},
		PID:     os.Getpid(), Config: h.Config.File, OnDemand: h.OnDemand, Since: time.Now(),
	}
	if h.listener != nil {
		d.HTTPURL = "http://" + h.listener.Addr().String()
	}
	withdraw, err := h.Folder.publish(d)
	if err != nil {
		return err
	}
	defer withdraw()
	return use(ctx, d.Address)
}

// start starts a service and waits until it is ready, or ctx ends.
func (h *host) start(ctx context.Context, name string, run service.Run) {
	if ctx.Err() != nil {
		return
	}
	own, stop := context.WithCancel(context.WithoutCancel(ctx))
	ready, done := make(chan struct{}), make(chan struct{})
	h.stops = append(h.stops, func() { stop(); <-done })
	env := service.Env{
		Config: h.Config.Config, ConfigFile: h.Config.File, Secrets: h.secrets, Data: h.Folder.path(name),
		Listener: h.listener, Agents: h.agents, Disk: h.server.reserve.usage, Resident: &h.resident,
		Log: h.Log.With("service", name), Monitor: h.Monitor, Tracing: service.Tracing(), Ready: func() { close(ready) },
	}
	go func() {
		defer close(done)
		err := service.Serve(own, name, "", env, run, nats.InProcessServer(h.server), nats.Token(h.token))
		if own.Err() == nil {
			h.fail(fmt.Errorf("the %s service ended: %w", name, cmp.Or(err, errors.New("it gave no reason"))))
		} else if err != nil {
			env.Log.Error("shut down badly", "error", err)
		}
	}()
	select {
	case <-ready:
	case <-ctx.Done():
	}
}

// sayAgentsEnded lets the last visitor read how its agents were torn down.
func (h *host) sayAgentsEnded() {
	if conn, err := nats.Connect("", nats.InProcessServer(h.server), nats.Token(h.token)); err == nil {
		defer conn.Close()
		_, _ = conn.Publish(AgentsEndedSubject, nil), conn.Flush() // Only a remark depends on it.
	}
}

func (h *host) stopServices() {
	for i := len(h.stops) - 1; i >= 0; i-- {
		h.stops[i]()
	}
}

// listenHTTP takes the first of the ports that is free, and has projection serve
// there, with the folder's token as an admin of every project.
func (h *host) listenHTTP(ctx context.Context) (err error) {
	for _, port := range h.HTTPPorts {
		if h.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w: give --http-port another port, or 0 for a free one", err)
	}
	cfg := config.DefaultHTTP()
	if h.Config.HTTP != nil {
		cfg = *h.Config.HTTP
	}
	owner := config.Token{Name: h.User, Token: h.token, Rights: config.Rights{Role: "admin", Projects: []string{"*"}}}
	cfg.Listen, cfg.Tokens = h.listener.Addr().String(), append(slices.Clip(cfg.Tokens), owner)
	h.Config.HTTP = &cfg
	return nil
}

// serveVisitors starts the node when a visitor asks for it. The context that it returns
// ends when the last visitor has left.
func (h *host) serveVisitors(
	ctx context.Context, guests *os.File, startNode func(agents bool),
) (_ context.Context, end func(), err error) {
	conn, err := nats.Connect("", nats.InProcessServer(h.server), nats.Token(h.token))
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	end = func() { cancel(); running.Wait(); conn.Close() }
	calls, err := conn.SubscribeSync(wakeSubject)
	if err = errors.Join(err, conn.Flush()); err != nil {
		end()
		return nil, nil, err
	}
	running.Go(func() {
		for call, err := calls.NextMsgWithContext(ctx); err == nil; call, err = calls.NextMsgWithContext(ctx) {
			var problem []byte
			startNode(string(call.Data) != onlyFolders)
			if ctx.Err() != nil {
				problem = []byte(context.Cause(ctx).Error())
			}
			_ = call.Respond(problem)
		}
	})
	running.Go(func() {
		defer cancel()
		_ = poll(ctx, func() bool { return tryLock(guests, unix.LOCK_EX) })
	})
	return ctx, end, nil
}
