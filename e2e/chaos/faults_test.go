//go:build linux

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A fault is aimed when it is planned, so that the seed alone decides it.
type fault struct {
	kind, target string
	// begin returns once the fault is in force. end is nil if there is nothing to undo.
	begin, end func()
	// least is how long it must last to be of its kind.
	least time.Duration
	// A fault that needsServers comes with none that hindersServers.
	needsServers, hindersServers bool
}

// deck returns one fault of each kind, in random order.
func (d *deployment) deck(r *rand.Rand) []fault {
	server := func() *process { return pick(r, d.of("server")) }
	node := func() *process { return pick(r, d.of("execution")) }
	dispatch := func() *process { return pick(r, d.of("dispatch")) }
	other := func() *process { return pick(r, d.of("approval", "projection")) }
	service := func() *process { return pick(r, append(d.of(services...), d.of("dispatch", "execution")...)) }
	lost := freeze("freeze node past its ttl", node())
	lost.least = nodeTTL + time.Second

	deck := []fault{
		kill("kill server", server()), freeze("freeze server", server()),
		sever("cut route", d.routes(r), (*link).cut),
		sever("black-hole route", d.routes(r), (*link).blackHole),
		kill("restart cluster", d.of(pick(r, [][]string{{"server"}, everything})...)...),
		d.fillDisks("fill disk of server", server()), d.fillDisks("fill disks of all servers", d.of("server")...),
	}
	for i := range deck {
		deck[i].hindersServers = true
	}
	deck = append(deck,
		d.loseTails(r, server()),
		kill("kill node", node()), freeze("freeze node", node()), lost, d.drain(node()),
		kill("kill dispatch", dispatch()), freeze("freeze dispatch", dispatch()),
		kill("kill approval or projection", other()), freeze("freeze approval or projection", other()),
		sever("cut service link", d.uplinks(service()), (*link).cut),
		sever("black-hole service link", d.uplinks(service()), (*link).blackHole),
		d.streamStepDown(r), d.consumerStepDown(r), d.metaStepDown(), d.fillStore(),
		d.fillDisks("fill disk of node", node()), d.fillDisks("fill disk of projection", pick(r, d.of("projection"))),
	)
	r.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return slices.DeleteFunc(deck, func(f fault) bool { return !wanted(f.kind) })
}

// deal takes the first faults from a deck that can strike together.
func deal(deck []fault, size int) (group, rest []fault) {
	for _, f := range deck {
		clashes := func(g fault) bool { return f.needsServers && g.hindersServers || g.needsServers && f.hindersServers }
		if len(group) < size && !slices.ContainsFunc(group, clashes) {
			group = append(group, f)
		} else {
			rest = append(rest, f)
		}
	}
	return group, rest
}

func pick[T any](r *rand.Rand, among []T) T { return among[r.IntN(len(among))] }

func kill(kind string, targets ...*process) fault {
	each := func(do func(*process)) func() {
		return func() {
			for _, p := range targets {
				do(p)
			}
		}
	}
	return fault{kind: kind, target: names(targets), begin: each((*process).Kill), end: each((*process).Start)}
}

func freeze(kind string, p *process) fault {
	return fault{kind: kind, target: p.Name, begin: p.Freeze, end: p.Thaw}
}

func sever(kind string, links []*link, how func(*link, int)) fault {
	var names []string
	for _, l := range links {
		names = append(names, l.from+">"+l.to)
	}
	by := func(n int) func() {
		return func() {
			for _, l := range links {
				how(l, n)
			}
		}
	}
	return fault{kind: kind, target: strings.Join(names, " "), begin: by(+1), end: by(-1)}
}

func (d *deployment) uplinks(p *process) (links []*link) {
	for _, l := range d.links {
		if l.from == p.Name {
			links = append(links, l)
		}
	}
	return links
}

// routes picks those between two servers, or all of one server's. Its clients stay
// with it either way.
func (d *deployment) routes(r *rand.Rand) (links []*link) {
	servers, order := d.of("server"), r.Perm(3)
	one := servers[order[0]].Name
	for _, i := range order[1 : 2+r.IntN(2)] {
		for _, l := range d.links {
			if other := servers[i].Name; l.from == one && l.to == other || l.from == other && l.to == one {
				links = append(links, l)
			}
		}
	}
	return links
}
