package simulation

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
	"github.com/belay-run/belay/services/execution"
)

// enclosure is one environment's part of a machine. In place of a proxy, its agent has the gate.
type enclosure struct {
	*machine
	sandbox contracts.Sandbox
	gate    execution.Gate
}

func newEnclosure(m *machine) *enclosure {
	some := contracts.Sandbox{Walls: []contracts.Wall{contracts.WallFiles}, Unwalled: "the network is open"}
	return &enclosure{machine: m, sandbox: pick(m.world, contracts.Sandbox{Walls: contracts.AllWalls}, some)}
}

func (e *enclosure) Sandbox() contracts.Sandbox { return e.sandbox }

func (e *enclosure) Admit(_ context.Context, _ execution.Launch, gate execution.Gate) error {
	e.gate = gate
	return nil
}

func (*enclosure) RelayGit(context.Context, execution.RelayMaker) error { return nil }

// connect reaches for a host that the policy allows, one that it denies, or one for a person.
// It reports whether that was let through. Some clients give up.
func (t *tree) connect() bool {
	host := pick(t.world, "open.test", "shut.test", "a.test", "a.test", "a.test", "b.test", t.unique("h")+".test")
	ctx, giveUp := context.WithTimeout(t.alive, pick(t.world, t.upTo(3*time.Second), time.Hour))
	defer giveUp()
	t.connecting++
	err := t.gate.Ask(ctx, hosts.Host{Name: host})
	t.connecting--
	t.note("the agent of %s connects to %s: %v", t.record, host, err)
	if err == nil && !t.family(t.thread).walls.allowed[t.epoch][host] {
		t.violate("the agent of %s reached %s, and the journal has no allow for that", t.record, host)
	}
	if err == nil {
		t.count("connections let through")
	}
	return err == nil
}

// fetch is a call that makes a few connections.
func (a *agent) fetch(session string) {
	call := a.announce(session, "install")
	a.progress(session, call, object{"status": "in_progress"})
	for range a.dice.IntN(3) {
		a.running.Go(func() { a.connect() })
	}
	status := "failed"
	if a.connect() {
		status = "completed"
	}
	a.progress(session, call, object{"status": status})
}

// serve is a process in the background, which connects whether or not there is a turn.
func (a *agent) serve() {
	for left := 3; left > 0 && rest(a.alive, a.upTo(4*time.Second)) && a.storm.Err() == nil; left-- {
		a.connect()
	}
}

// walls follow what a family's journal lets through without a further question.
type walls struct {
	// allowed has the hosts of each epoch, and whole whether that has every wall.
	allowed map[uint64]map[string]bool
	whole   map[uint64]bool
	// These are by child: its latest epoch, whether its last run was paused, and the hosts
	// that people have allowed since a run last started.
	epochs map[string]uint64
	paused map[string]bool
	late   map[string]map[string]bool
	// auto is set while the thread is not to ask.
	auto bool
	open map[string]*question
}

type question struct {
	child, host string
	// walled is set if it may come from a whole sandbox, and auto if the thread has not been to ask since.
	walled, auto bool
}

func newWalls() *walls {
	return &walls{
		allowed: map[uint64]map[string]bool{}, whole: map[uint64]bool{}, epochs: map[string]uint64{},
		paused: map[string]bool{}, late: map[string]map[string]bool{}, open: map[string]*question{},
	}
}

func (s *walls) follow(w *witness, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		s.auto = data.Approvals == contracts.ApprovalsAuto
	case *contracts.ThreadConfigured:
		if e.Child == "" {
			s.auto = data.Approvals == contracts.ApprovalsAuto
		}
		for _, q := range s.open {
			q.auto = q.auto || s.auto
		}
	case *contracts.ChildCreated:
		s.epochs[e.Child] = data.Epoch
	case *contracts.EnvironmentReady:
		s.whole[data.Epoch] = data.Whole()
	case *contracts.RunStarted:
		if s.allowed[data.Epoch] == nil {
			s.allowed[data.Epoch] = map[string]bool{}
			maps.Copy(s.allowed[data.Epoch], s.late[e.Child])
			if s.paused[e.Child] || data.Message == "" { // A continuation may be tried again after a failed start.
				maps.Copy(s.allowed[data.Epoch], s.allowed[s.epochs[e.Child]])
			}
		}
		s.epochs[e.Child], s.late[e.Child] = data.Epoch, map[string]bool{}
		s.paused[e.Child] = false
	case *contracts.RunEnded:
		s.paused[e.Child] = s.paused[e.Child] || data.Outcome == contracts.RunPaused
	case *contracts.RequestRaised:
		s.raised(w, e, data)
	case *contracts.RequestSettled:
		s.settled(w, s.open[data.Request], data)
		delete(s.open, data.Request)
	}
}

func (s *walls) raised(w *witness, e contracts.Event, data *contracts.RequestRaised) {
	for _, q := range s.open {
		if q.host != "" && q.host == data.Host && q.child == e.Child {
			w.violate("%s asks for %s, which another request is open for", data.ID, data.Host)
		}
	}
	// A subagent is in its parent's environment, whatever runs it has had of its own.
	native := e.Child != "" && e.Run == "" && data.Host == ""
	s.open[data.ID] = &question{child: e.Child, host: data.Host, walled: native || s.whole[s.epochs[e.Child]], auto: s.auto}
	if data.Host != "" {
		w.count("requests for hosts")
	}
}

func (s *walls) settled(w *witness, q *question, data *contracts.RequestSettled) {
	switch {
	case data.Outcome != contracts.RequestAllowed:
	case strings.HasPrefix(data.Rule, "approvals"):
		w.count("allowed by approvals")
		if q.host != "" || !q.walled || data.Rule == "approvals: auto" && !q.auto {
			w.violate("%s was allowed by %s, which does not cover it", data.Request, data.Rule)
		}
	case q.host != "":
		s.allowed[s.epochs[q.child]][q.host] = true
		if data.By != contracts.ByPolicy {
			s.late[q.child][q.host] = true
		}
	}
	if data.Grant != nil && data.Grant.Prefix != "" {
		w.count("prefixes granted")
	}
}
