package simulation

import (
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/internal/bus"
)

// strike makes faults until the storm is over. Each world has some kinds and
// not others: one that has them all seldom gets far enough to matter.
func (w *world) strike() {
	odds := func() float64 { return pick(w, 0, 0, 0.002, 0.02) }
	w.broker.Odds = broker.Odds{Delay: odds(), Lose: odds(), Repeat: 5 * odds(), Stale: 5 * odds(), Linger: pick(w, 0.0, 0, 1)}
	if w.chance(0.3) {
		w.broker.Odds.Damage = pick(w, 0, 0.005, 0.03)
		w.running.Go(w.scribble)
	}
	defer func() { w.broker.Odds = broker.Odds{} }()

	all := []struct {
		name string
		do   func(*process)
	}{
		{"killed", func(p *process) {
			if p.service == "dispatch" && w.chance(0.2) {
				p.lose()
				return
			}
			p.kill()
			downtime := w.upTo(10 * time.Second)
			if p.service == "execution" && w.chance(0.1) {
				downtime = time.Hour
			}
			p.restartAfter(downtime)
		}},
		{"shut down", func(p *process) { p.current.stop() }},
		{"frozen", func(p *process) { p.current.cable.Stall(w.upTo(12 * time.Second)) }},
		{"cut off", func(p *process) { p.current.cable.Cut(w.upTo(12 * time.Second)) }},
		{"cluster restarted", func(*process) { w.restartCluster() }},
	}
	w.dice.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	faults, calm := all[:1+w.dice.IntN(len(all))], pick(w, time.Second, 3*time.Second, 10*time.Second)

	for rest(w.storm, w.upTo(calm)) {
		// Approval does least, so it is hit least.
		p, fault := pick(w, w.processes...), pick(w, faults...)
		if p.service == "approval" && w.chance(0.7) {
			p = pick(w, w.processes...)
		}
		if p.current == nil {
			continue
		}
		do := func() {
			w.count(fault.name)
			w.note("%s: %s", p.name, fault.name)
			fault.do(p)
		}
		if p.service == "dispatch" && w.chance(0.3) {
			p.strikeAfterCommit(do)
		} else {
			steps := w.dice.IntN(20)
			p.strikeWhen(func(string) bool { steps--; return steps < 0 }, do)
		}
	}
}

// strikeWhen has a fault strike between two steps, not between two idle moments: before
// the first write that is due.
func (p *process) strikeWhen(due func(subject string) bool, fault func()) {
	self := p.current
	self.cable.BeforeWrite = func(subject string) {
		if p.current == self && p.storm.Err() == nil && due(subject) {
			self.cable.BeforeWrite = nil
			fault()
		}
	}
}

// strikeAfterCommit aims at the gap between a decision and its effects.
func (p *process) strikeAfterCommit(fault func()) {
	committed := false
	p.strikeWhen(func(subject string) bool {
		due := committed
		committed = strings.HasPrefix(subject, "belay.events.")
		return due
	}, fault)
}

// loseWithCommitUnderWay has a replica's last commit arrive after its peers have given it up.
func (p *process) loseWithCommitUnderWay() {
	self := p.current
	p.strikeWhen(func(subject string) bool { return strings.HasPrefix(subject, "belay.events.") }, func() {
		self.cable.Stall(2*time.Second + p.upTo(8*time.Second))
		time.AfterFunc(time.Millisecond, func() {
			if p.current == self {
				p.lose()
			}
		})
	})
}

// restartCluster may bring removed keys back, as in a store that an earlier release has written.
func (w *world) restartCluster() {
	w.broker.Restart(w.upTo(8 * time.Second))
	if w.chance(0.5) {
		for _, bucket := range []string{contracts.BucketNodes, contracts.BucketDrains, contracts.BucketLeases, contracts.BucketStops, bus.BucketWatches} {
			w.broker.Revive(bucket)
		}
	}
}

// scribble puts damaged values where sound ones are or have been, until the storm is over.
func (w *world) scribble() {
	for calm := pick(w, time.Second, 5*time.Second); rest(w.storm, w.upTo(calm)); {
		stream := pick(w, w.broker.Fragile()...)
		if all := w.broker.Disk(stream); len(all) > 0 {
			m := all[len(all)-1-w.dice.IntN(min(len(all), pick(w, 4, 1000)))]
			if !m.Damaged { // Twice mistyped, a field can have its own type again, and a false value.
				w.broker.Scribble(stream, m.Subject, m.Data)
			}
		}
	}
}
