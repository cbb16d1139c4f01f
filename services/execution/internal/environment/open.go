package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
	"github.com/belay-run/belay/services/execution/internal/presence"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/prompt"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/uplink"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// Grant is what a new environment begins with.
type Grant struct {
	lifecycle.Open
	Link *uplink.Link
	// Term is the fence's, from before the claim.
	Term uint64
	// GiveUp is that of [uplink.Pump].
	GiveUp <-chan struct{}
}

// New makes an environment that reports until Dispose, or until ctx ends. The function opens
// it: that takes the lease, makes the workspace and starts the agent, until Interrupt.
func New(ctx context.Context, s *Site, g Grant) (_ *Environment, open func() lifecycle.Opened) {
	ctx, dispose := context.WithCancel(ctx)
	live, interrupt := context.WithCancel(ctx)
	e := &Environment{
		Outbox: uplink.NewOutbox(), site: s, link: g.Link, epoch: g.Epoch, evidence: s.Evidence.File(s.seat),
		events: make(chan lifecycle.Event), vacate: func() {},
		interrupted: live.Done(), interrupt: interrupt, disposed: ctx.Done(), dispose: dispose,
	}
	e.term.Store(g.Term)
	e.composer = &prompt.Composer{
		Bus: s.Bus, Log: s.Log, Seat: s.seat, Patience: s.Config.StartTimeout,
		Keep: func(name string, data []byte) (string, error) {
			return s.traces().keep(s.seat.Child, g.Epoch, name, data)
		},
	}
	g.Link.SetEpoch(g.Epoch)
	go uplink.Pump{
		Link: g.Link, Outbox: e.Outbox, Store: s.store(), Epoch: g.Epoch, GiveUp: g.GiveUp,
		AskEvery: times.AskForOrders(s.Config.StopTimeout),
		OnSession: func(id string) {
			if err := e.noteSession(id); err != nil {
				s.Log.Warn("a session could not be noted, and will outlast its thread", "error", err)
			}
		},
	}.Run(ctx, live, g.Reports)

	return e, func() lifecycle.Opened {
		if g.Launch == nil {
			return lifecycle.Opened{}
		}
		err := e.open(ctx, live, *g.Launch)
		return lifecycle.Opened{Err: err, Kind: driver.FailureOf(err).Cause}
	}
}

func (e *Environment) noteSession(id string) error {
	return e.site.traces().ledger().Note(sessions.Session{ID: id, Layout: e.layout}, e.epoch)
}

// open ends with live. What the host sets up lasts as long as ctx, so through the teardown.
func (e *Environment) open(ctx, live context.Context, order wire.Launch) error {
	failed := func(err error) error {
		if err == nil || driver.FailureOf(err).Cause == contracts.CauseUnsupported {
			return err // It names the agent, and the choice is at fault.
		}
		return fmt.Errorf("agent %s could not start: %w", order.Agent, err)
	}
	s, spawned := e.site, make(chan struct{})
	if only := s.Config.Projects; len(only) > 0 && !slices.Contains(only, s.seat.Project) {
		return fmt.Errorf("node %s of pool %s does not serve project %s: start a thread in another pool, "+
			"or add the project to execution.projects", s.Node, s.Config.Pool, s.seat.Project)
	}
	options, err := s.host.Open(ctx, order.Tools, e.backend(live, spawned))
	if err != nil {
		return failed(err)
	}
	options.Model, options.Effort, options.Plan = order.Model, order.Effort, order.Plan
	launch, err := s.Catalog.Launch(order.Agent, options)
	if _, ok := errors.AsType[agents.UnsupportedError](err); ok {
		return &driver.Failure{Cause: contracts.CauseUnsupported, Text: err.Error()}
	}
	if err == nil {
		err = e.takeLease(live)
	}
	if err == nil {
		err = e.moveIn(live, &order, &launch, options.Sandbox != nil)
	}
	if err == nil {
		err = s.host.Admit(ctx, launch, e.gate())
	}
	if err != nil {
		return failed(err)
	}
	e.Outbox.Hide(launch.Secrets)
	launch.Reverts = order.Reverts
	if err := e.prepare(live, &order); err != nil {
		return fmt.Errorf("the workspace could not be prepared: %w", err)
	}
	order.Session = e.carrier.bring(live, order, e.folder.Path())
	err = e.startAgent(live, order, launch.In(e.folder.Path()), spawned)
	if err != nil && e.tree != nil {
		if met := s.host.Explain(e.tree.Stderr()); met.Wall != "" {
			e.blocked(met.Wall, met.Detail)
		}
	}
	return failed(err)
}

// confirm asks dispatch again if the heartbeat has lapsed since the claim, as it may have
// given up on the environment.
func (e *Environment) confirm(ctx context.Context) error {
	term, err := e.site.Fence.Await(ctx)
	if err != nil || term == e.term.Load() {
		return err
	}
	if err := e.link.Exchange(ctx, wire.Report{}); err != nil {
		return err
	}
	if lifecycle.Dismisses(e.link.Orders(), e.site.Node, e.epoch) {
		return presence.ErrLapsed // The same orders begin the teardown.
	}
	e.term.Store(term)
	return nil
}

// takeLease replaces a lease of an earlier epoch. Dispatch grants a new epoch
// only once the one before is released or recovered.
func (e *Environment) takeLease(ctx context.Context) error {
	s := e.site
	ctx, cancel := awake.WithTimeout(ctx, s.Config.StartTimeout)
	defer cancel()
	lease := &contracts.Lease{Node: s.Node, Incarnation: s.Incarnation, Epoch: e.epoch, Since: time.Now().UTC()}
	return retry.Do(ctx, s.Log, "take the lease", func() error {
		if err := e.confirm(ctx); err != nil {
			return err
		}
		err := s.leases().Update(ctx, s.seat.Key(), e.epoch, 0, func(*contracts.Lease) (*contracts.Lease, error) {
			if e.Lapsed() {
				return nil, presence.ErrLapsed
			}
			return lease, nil
		})
		if errors.Is(err, bus.ErrSuperseded) {
			return retry.Permanent(errors.New("a later environment holds the thread's lease"))
		}
		return err
	})
}

// prepare opens the workspace, and runs the setup command of a new checkout.
func (e *Environment) prepare(live context.Context, order *wire.Launch) error {
	s := e.site
	late := fmt.Errorf("it took more than %s: raise execution.checkout_timeout", s.Config.CheckoutTimeout)
	ctx, cancel := awake.WithTimeoutCause(live, s.Config.CheckoutTimeout, late)
	defer cancel()

	began, err := s.relayGit(ctx, order.Workspace, order.Place)
	if err != nil {
		return err
	}
	folder, err := s.Keeper.Open(ctx, s.seat.Ref, order.Workspace, order.Place, s.means())
	// Even a start that is cut short must say that the folder was gone: the next one will find one.
	if err == nil && folder.Made() && order.Place.Unsaved {
		_ = e.Flush(ctx, wire.Item{Remade: true}) // It fails only with ctx.
		// The answer says what dispatch makes of the loss for the agent's memory.
		if latest := e.link.Orders().Launch; latest != nil {
			order.Session, order.History, order.Spans = latest.Session, latest.History, latest.Spans
			order.Saved = latest.Saved
		}
	}
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	e.folder, e.place, e.known, e.whole = folder, order.Place, order.Place.Checkpoint, !order.Place.Unsaved
	// A setup command that ran long ago may have left its secrets in the folder.
	e.Outbox.Hide(agents.SetupSecrets(s.Confinement.Environ, folder.Rule()))
	if prepared := folder.Prepared(); prepared != nil {
		e.known = *prepared
		e.Outbox.Put(wire.Item{Prepared: &contracts.WorkspacePrepared{Checkpoint: e.known}})
	}
	if err := began(e.known); err != nil {
		return err
	}
	inexact, err := folder.SetUp(ctx, func(command string, passEnv []string) error {
		if err := e.setUp(ctx, command, passEnv); err != nil {
			return fmt.Errorf("its setup command failed: %w", err)
		}
		return nil
	})
	if inexact != "" {
		e.Outbox.Put(wire.Item{Prepared: &contracts.WorkspacePrepared{Checkpoint: e.known, Inexact: inexact}})
	}
	return err
}

// startTree starts a tree in the workspace. The environment has one at a time.
func (e *Environment) startTree(ctx context.Context, path string, args, env []string) error {
	// A checkout can take long enough for dispatch to have given the node up.
	if err := e.confirm(ctx); err != nil {
		return err
	}
	view, err := e.site.agentView()
	if err == nil {
		passed := func(detail string) { e.blocked(contracts.WallResources, detail) }
		e.tree, err = e.site.startTree(ctx, host.Spec{Read: view, Passed: passed, Spec: shim.Spec{
			Path: path, Args: args, Env: env, Dir: e.folder.Path(),
			KillGrace: e.site.Config.KillGrace, Record: e.site.record(e.epoch),
		}})
	}
	return err
}

// setUp runs a command as the environment's first tree. If it does not end by
// itself, the teardown finds it where it would find the agent.
func (e *Environment) setUp(ctx context.Context, command string, passEnv []string) error {
	if err := e.confirm(ctx); err != nil { // A command that will not start is not reported.
		return err
	}
	e.Outbox.Put(wire.Item{Setup: &contracts.SetupOutput{Command: contracts.Abridge(command, contracts.MaxInline)}})
	args := []string{"sh", "-c", "exec 2>&1 </dev/null\n" + command}
	if err := e.startTree(ctx, "/bin/sh", args, agents.Environment(e.site.Confinement.Environ, passEnv)); err != nil {
		return err
	}
	tree, read, hints := e.tree, make(chan struct{}), e.hinting()
	e.outputRead = read
	go func() {
		defer close(read)
		_, stdout := tree.Pipes()
		relay(stdout, hints)
	}()
	if err := await(ctx, tree.Exited()); err != nil {
		return err
	}

	// What it left in the background would be no part of the agent's tree.
	if err := e.kill(e.site.Life); err != nil {
		return err
	}
	e.tree = nil
	e.Outbox.SetBounded(true)
	if err := os.Remove(e.site.record(e.epoch)); err != nil {
		return err
	}
	if reason := tree.ExitReason(); reason != "exit status 0" {
		return fmt.Errorf("%s: see its output, mend the cause, and resume the thread", reason)
	}
	return nil
}

// relay reports a setup command's output as it comes.
func relay(output io.Reader, outbox driver.Sink) {
	buffer, kept := make([]byte, contracts.MaxInline/2), 0
	for {
		outbox.Ready()
		n, err := output.Read(buffer[kept:])
		n += kept
		// A character that the read has cut in two waits for its rest.
		end := n
		for i := max(0, n-utf8.UTFMax+1); i < n && err == nil; i++ {
			if utf8.RuneStart(buffer[i]) && !utf8.FullRune(buffer[i:n]) {
				end = i
			}
		}
		if end > 0 {
			outbox.Put(wire.Item{Setup: &contracts.SetupOutput{Text: strings.ToValidUTF8(string(buffer[:end]), "\uFFFD")}})
		}
		if err != nil {
			return
		}
		kept = copy(buffer, buffer[end:n])
	}
}

// startAgent spawns the agent, and opens its session.
func (e *Environment) startAgent(
	live context.Context, order wire.Launch, launch agents.Launch, spawned chan<- struct{},
) error {
	timeout := e.site.Config.StartTimeout
	ctx, cancel := awake.WithTimeoutCause(live, timeout, fmt.Errorf(
		"it opened no session in %s: check that its command speaks ACP, or raise execution.start_timeout", timeout))
	defer cancel()
	defer e.hurryHosts()()
	if err := e.startTree(ctx, launch.Path, launch.Args, launch.Env); err != nil {
		return err
	}
	launch.Seen = e.meter.Seen
	launch.Peek = func(paths []string, plans string) ([]preview.File, error) { return e.folder.Peek(live, paths, plans) }
	sink := e.carrier.follow(e.hinting())
	e.agent = drive(live, launch, e.tree, sink, func(err error) { e.tell(lifecycle.Crashed{Err: err}) })
	e.outputRead = e.agent.Drained()
	close(spawned)
	go func() {
		for await(live, e.agent.Changed()) == nil {
			e.tellActivity()
		}
	}()

	ready, err := e.agent.Open(ctx, e.folder.Path(), order.Session)
	if err == nil {
		err = e.noteSession(ready.Session)
	}
	if err != nil {
		return err
	}
	e.carrier.opened(ready.Session)
	e.agent.Follow(ready.Restored != "", order.Reported)
	if ready.Restored == "" && (order.History > 0 || order.Inherited != "") {
		if err := e.composer.Recall(ctx, order); err != nil {
			return err
		}
		ready.Restored = "transcript"
	}
	ready.Epoch, ready.Checkpoints, ready.Commits = e.epoch, true, true
	ready.Sandbox = e.site.host.Sandbox()
	e.Outbox.Put(wire.Item{Ready: &ready})
	return nil
}

// drive speaks ACP to a tree. It calls crashed if the agent goes, or cannot be talked to, before ctx ends.
func drive(
	ctx context.Context, launch agents.Launch, tree host.Tree, sink driver.Sink, crashed func(error),
) *driver.Agent {
	broken := make(chan error, 1)
	go func() {
		var cause error
		// A dying agent's pipes close a moment before its exit is known, which says more.
		var moment <-chan time.Time
		for first := broken; ; {
			select {
			case cause = <-first:
				first, moment = nil, time.After(250*time.Millisecond)
				continue
			case <-tree.Exited():
				crashed(fmt.Errorf("the agent ended: %s", tree.ExitReason()))
			case <-moment:
				crashed(cause)
			case <-ctx.Done():
			}
			return
		}
	}()
	stdin, stdout := tree.Pipes()
	return driver.Start(launch, stdin, stdout, sink, func(err error) {
		select {
		case broken <- err:
		default:
		}
	})
}

// backend leads the calls of Belay's tools to the agent's driver. Only the agent has
// the token, so by the first call, spawned is closed or about to be.
func (e *Environment) backend(live context.Context, spawned <-chan struct{}) toolserver.Backend {
	backend := toolserver.Backend{
		Ask: func(ctx context.Context, ask contracts.Ask) wire.Outcome {
			<-spawned
			return e.ask(ctx, ask)
		},
		Task: func(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
			<-spawned
			return e.task(ctx, live, call, patience)
		},
		Reply: e.composer.WholeReply,
	}
	for _, agent := range e.site.Catalog.List() {
		if agent.Problem == "" {
			backend.Agents = append(backend.Agents, agent.Name)
		}
	}
	return backend
}

// ask waits for an answer while the agent does. A call also ends when the shim kills
// the agent, and that must not count as the agent's withdrawing its request.
func (e *Environment) ask(call context.Context, ask contracts.Ask) wire.Outcome {
	ctx, withdraw := context.WithCancel(context.WithoutCancel(call))
	defer withdraw()
	defer context.AfterFunc(call, func() {
		if e.Lapsed() {
			<-e.disposed
		}
		withdraw()
	})()
	return e.agent.Ask(ctx, ask)
}

// task sends files out with a task that wants a checkout, and brings its changes back.
func (e *Environment) task(
	ctx, live context.Context, call wire.TaskCall, patience time.Duration,
) ([]contracts.Task, error) {
	if call.Checkout {
		saving, cancel := context.WithCancel(live)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		saved := e.checkpoint(saving, checkpointTime, workspace.Never)
		if saving.Err() != nil {
			return nil, saving.Err()
		}
		e.Outbox.Put(saved)
	}
	tasks, err := e.agent.Task(ctx, call, patience)
	for i, task := range tasks {
		if task.Diff == nil || task.Diff.Whole == nil {
			continue
		}
		diff := contracts.Patch{Text: task.Diff.Text, Cut: task.Diff.Cut}
		whole, err := e.composer.Fetch(ctx, task.Diff.Whole.Object)
		if err == nil {
			diff.File, err = e.composer.Keep(task.Task+".patch", whole)
		}
		// The result counts as fetched by now, so it goes to the agent with what there is.
		if err != nil {
			diff.File = ""
			e.site.Log.Warn("a task's patch is not on the node", "task", task.Task, "error", err)
		}
		tasks[i].Diff = &diff
	}
	return tasks, err
}

// Greet starts an agent in an empty folder, shakes hands, and kills it. It opens no session.
func (s *Site) Greet(ctx context.Context, agent string) error {
	around, leave := context.WithCancel(ctx)
	defer leave()
	options, err := s.host.Open(around, nil, toolserver.Backend{})
	if err != nil {
		return err
	}
	launch, err := s.Catalog.Launch(agent, options)
	if err == nil {
		err = s.host.Admit(around, launch, proxy.Gate{Notice: func(string) {}, Count: func(contracts.Usage) {}})
	}
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(s.Data, "workspace")
	if err == nil && s.Confinement.User != nil {
		err = s.Confinement.User.Give(dir)
	}
	view, unseen := s.agentView()
	if err := cmp.Or(err, unseen); err != nil {
		return err
	}
	patience, toKill := s.Config.StartTimeout, s.Config.KillGrace+s.Config.StopTimeout
	tree, err := s.host.Start(ctx, host.Spec{Read: view, Spec: shim.Spec{
		Path: launch.Path, Args: launch.Args, Env: launch.Env, Dir: dir,
		KillGrace: s.Config.KillGrace, Record: dir + ".record", Until: time.Now().Add(patience + toKill),
	}})
	if err != nil {
		return err
	}
	defer closePipes(tree)

	late := fmt.Errorf("it did not answer in %s, which is execution.start_timeout", patience)
	ctx, cancel := context.WithTimeoutCause(ctx, patience, late)
	defer cancel()
	ctx, crashed := context.WithCancelCause(ctx)
	defer crashed(nil)
	if _, err = drive(ctx, launch, tree, discardSink{}, crashed).Greet(ctx); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}

	killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), toKill)
	defer cancel()
	err = cmp.Or(err, tree.Kill(killing))
	if stderr := strings.ToValidUTF8(strings.TrimSpace(tree.Stderr()), "\uFFFD"); err != nil && stderr != "" {
		return fmt.Errorf("%w; its stderr: %s", err, contracts.Abridge(stderr, contracts.MaxLabel))
	}
	return err
}

// discardSink drops what an agent says outside its answer.
type discardSink struct{}

func (discardSink) Put(wire.Item) {}
func (discardSink) Ready()        {}
