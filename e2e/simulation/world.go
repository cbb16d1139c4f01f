package simulation

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/e2e/simulation/repeatable"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/approval"
	"github.com/belay-run/belay/services/dispatch"
	"github.com/belay-run/belay/services/execution"
)

// world is what one seed makes: some threads, whose histories share the services and the faults.
type world struct {
	*witness
	dice   *rand.Rand
	broker *broker.Broker
	config config.Config
	// dir has the nodes' data folders.
	dir       string
	processes []*process
	minds     map[string]*mind
	serial    int
	// withFiles is set if agents write files, which costs time.
	withFiles bool

	// storm ends with the faults, and life with the world.
	storm, life context.Context
	running     sync.WaitGroup
}

// Run makes the histories of one seed. It must be called in a synctest bubble, with crypto/rand
// seeded. If trace is not nil, it gets each step.
func Run(seed uint64, dir string, trace io.Writer) repeatable.Outcome {
	w := &world{witness: newWitness(trace), dice: rand.New(rand.NewPCG(seed, 0)), dir: dir, minds: map[string]*mind{}} //nolint:gosec // It has to repeat.
	w.broker, w.config = broker.New(w.dice, w.witness), w.configure()
	w.withFiles = w.chance(0.2)
	life, die := context.WithCancel(context.Background())
	storm, calm := context.WithCancel(life)
	w.life, w.storm = life, storm
	network, unplug := context.WithCancel(context.Background())
	go w.broker.Run(network)

	w.launch("execution", 2)
	w.launch("approval", 2)
	c := w.newClients()
	if w.chance(0.1) {
		c.beforeUpgrade()
	}
	w.launch("dispatch", pick(w, 1, 2, 2, 2, 3, 3))
	w.running.Go(func() {
		if w.chance(0.1) {
			c.jam(c.threads[0])
		}
		w.strike()
	})
	if w.chance(0.4) {
		w.running.Go(c.drain)
	}
	c.race()
	if w.chance(0.3) {
		c.lastWords()
	}
	calm()
	w.heal(c)

	outcome := w.outcome()
	w.over = true
	die()
	c.Close()
	for _, p := range w.processes {
		p.kill()
	}
	stuck := time.AfterFunc(5*time.Minute, func() {
		debug.SetTraceback("all")
		panic("a service or an agent did not end when it was told to")
	})
	w.running.Wait()
	stuck.Stop()
	rest(network, time.Minute) // What the client library has begun must end too.
	unplug()
	return outcome
}

func (w *world) launch(service string, replicas int) {
	for n := range replicas {
		p := &process{world: w, service: service, name: fmt.Sprint(service, n+1)}
		w.processes = append(w.processes, p)
		p.start()
		rest(w.life, 100*time.Millisecond)
	}
}

// configure makes every time-out short enough to fire within a history.
func (w *world) configure() config.Config {
	const ms = time.Millisecond
	c := config.Default()
	c.Execution.DrainTimeout = 2 * time.Second
	actor := config.Agent{Command: []string{"/bin/sh"}, BatchApprovals: w.chance(0.2)}
	c.Agents = map[string]config.Agent{"actor": actor, "other": actor}
	e := &c.Execution
	e.MaxEnvironments, e.IdleTimeout = pick(w, 2, 6, 64, 64), pick(w, 300*ms, time.Hour)
	e.NodeTTL, e.CancelGrace, e.KillGrace, e.StopTimeout = 3000*ms, 300*ms, 200*ms, pick(w, 2000*ms, time.Minute)
	a := &c.Approval
	a.ParkAfter, a.ClosureTimeout, a.ExpireAfter = pick(w, 0, 300*ms, time.Hour), pick(w, 100*ms, time.Hour), pick(w, 1000*ms, time.Hour)
	a.Most, a.Rules = pick(w, "ask", "auto", "auto"), []config.Rule{
		{Decision: "allow", Command: "ls *"},
		{Decision: "deny", Command: "rm *"},
		{Decision: "allow", Host: "open.test"},
		{Decision: "deny", Host: "shut.test"},
	}
	c.Limits.Depth, c.Limits.Tasks, c.Limits.RunTime = 2, 4, pick(w, 0, 0, 0, 2000*ms)
	if w.chance(0.25) {
		c.Retention.ArchiveAfter, c.Retention.DeleteAfter = pick(w, 0, 2000*ms), pick(w, 0, 4000*ms, 10*time.Second)
	}
	return c
}

// process is one replica of a service, through all its lives.
type process struct {
	*world
	service, name string
	lives         int
	// current is nil while it is down.
	current *incarnation
	// lost is set if it will never start again.
	lost bool
}

type incarnation struct {
	cable *broker.Cable
	stop  context.CancelFunc
	dead  bool
}

func (p *process) start() {
	ctx, stop := context.WithCancel(p.life)
	self := &incarnation{cable: p.broker.Cable(), stop: stop}
	p.current, p.lives = self, p.lives+1
	env := service.Env{Config: p.config, Log: slog.New(slog.DiscardHandler), Ready: func() {}}
	if p.trace != nil {
		env.Log = slog.New(slog.NewTextHandler(logWriter{p, self}, nil))
	}
	run := dispatch.Run
	switch p.service {
	case "approval":
		run = approval.Run
	case "execution":
		env.Data = p.folder()
		run = func(ctx context.Context, env service.Env) error {
			return execution.RunOn(ctx, env, contracts.ProofNamespace, newMachine(p, self).choose)
		}
	}
	p.running.Go(func() {
		err := service.Serve(ctx, p.service, "", env, run, nats.InProcessServer(self.cable), nats.ReconnectJitter(0, 0))
		if err != nil && ctx.Err() == nil {
			p.violate("%s gave up: %v", p.name, err)
		}
		if p.current == self {
			p.kill()
			p.restartAfter(p.upTo(6 * time.Second))
		}
	})
}

// kill is SIGKILL. The goroutines wind down unheard.
func (p *process) kill() {
	self := p.current
	if self == nil {
		return
	}
	p.current, self.dead = nil, true
	self.cable.Sever()
	self.stop()
	for _, t := range p.trees {
		if t.owner == self {
			t.signal(0)
		}
	}
}

// lose kills a replica of dispatch for good, unless it is the last.
func (p *process) lose() {
	p.kill()
	if p.lost = p.service == "dispatch" && len(p.replicas()) > 1; p.lost {
		p.count("lost for good")
		p.note("%s will not come back", p.name)
	} else {
		p.restartAfter(p.upTo(10 * time.Second))
	}
}

// replicas returns those of dispatch that run, or will again.
func (w *world) replicas() []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return p.service != "dispatch" || p.lost })
}

func (p *process) restartAfter(downtime time.Duration) {
	p.running.Go(func() {
		if !rest(p.storm, downtime) {
			p.awaitNotice()
		}
		if p.life.Err() == nil {
			p.note("%s starts", p.name)
			p.start()
		}
	})
}

// folder returns a data folder with the node's id. Each life has its own, as the
// goroutines of the last may still hold its lock.
func (p *process) folder() string {
	dir := filepath.Join(p.dir, fmt.Sprint(p.name, "-", p.lives))
	if os.Mkdir(dir, 0o700) == nil {
		if err := os.WriteFile(filepath.Join(dir, "id"), []byte(p.name), 0o600); err != nil {
			p.violate("%v", err)
		}
	}
	return dir
}

type logWriter struct {
	*process
	self *incarnation
}

func (l logWriter) Write(line []byte) (int, error) {
	if !l.self.dead {
		l.note("%s logs %s", l.name, line[:len(line)-1])
	}
	return len(line), nil
}
