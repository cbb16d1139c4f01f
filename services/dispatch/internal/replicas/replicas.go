// Package replicas shares the families out among the live replicas of dispatch.
//
// Each replica publishes a heartbeat, and ranks itself and those that it hears for each
// family by a hash. The first has the family, so one that joins or leaves moves only its
// own share. Nothing is stored, and nothing is agreed: for a moment two replicas may both
// take a family for theirs. That costs only time, as a commit names the one that it follows.
package replicas

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// mostMissed heartbeats in a row end a peer. They are counted by this replica's own,
	// and not by the clock, so that a replica that was frozen does not blame the others.
	mostMissed = int(times.Failover / times.ReplicaBeat)

	goodbye = " leaves"
)

// Group is this replica, and the peers that it hears.
type Group struct {
	conn *nats.Conn
	log  *slog.Logger
	self string
	sub  *nats.Subscription
	lost chan struct{}

	mu sync.Mutex
	// missed counts each peer's heartbeats that have not come.
	missed map[string]int
}

// Join listens for peers. They learn of this replica from [Group.Run].
func Join(conn *nats.Conn, log *slog.Logger) (g *Group, err error) {
	g = &Group{conn: conn, log: log, self: rand.Text(), lost: make(chan struct{}, 1), missed: map[string]int{}}
	g.sub, err = conn.Subscribe(wire.ReplicasSubject, func(msg *nats.Msg) { g.hear(string(msg.Data)) })
	return g, err
}

// Run sends heartbeats until ctx ends.
func (g *Group) Run(ctx context.Context) error {
	// Peers that have given this replica up must hear of it before it decides again, or
	// they would not notice its death.
	reconnected := g.conn.StatusChanged(nats.CONNECTED)
	defer g.conn.RemoveStatusListener(reconnected)
	for {
		g.say(g.self)
		select {
		case <-time.After(times.ReplicaBeat):
		case <-reconnected:
			continue
		case <-ctx.Done():
			return nil
		}
		g.countSilence()
	}
}

// Leave hands this replica's families to the others at once. It must have stopped deciding.
func (g *Group) Leave() {
	_ = g.sub.Unsubscribe() // It only fails if the connection is gone.
	g.say(g.self + goodbye)
}

// Lost is signalled when a peer has gone, perhaps between a commit and its effects.
func (g *Group) Lost() <-chan struct{} { return g.lost }

// Has reports whether a family is this replica's to decide.
func (g *Group) Has(ref contracts.Ref) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for peer := range g.missed {
		if rank(peer, ref) > rank(g.self, ref) {
			return false
		}
	}
	return true
}

func rank(replica string, ref contracts.Ref) uint64 {
	sum := sha256.Sum256([]byte(replica + " " + ref.String()))
	return binary.BigEndian.Uint64(sum[:])
}

func (g *Group) say(heartbeat string) {
	if g.conn.IsConnected() { // A heartbeat that waited in the library's buffer would be out of date.
		_ = g.conn.Publish(wire.ReplicasSubject, []byte(heartbeat)) // Peers allow for a lost one.
	}
}

func (g *Group) hear(heartbeat string) {
	peer, leaves := strings.CutSuffix(heartbeat, goodbye)
	g.mu.Lock()
	_, known := g.missed[peer]
	switch {
	case peer == g.self:
		known = true
	case leaves:
		g.drop(peer)
	default:
		g.missed[peer] = 0
	}
	g.mu.Unlock()
	if !known && !leaves { // A newcomer takes every family for its own until it hears of the others.
		g.say(g.self)
	}
}

func (g *Group) countSilence() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for peer := range g.missed {
		g.missed[peer]++
		if g.missed[peer] >= mostMissed {
			g.drop(peer)
		}
	}
}

// drop needs g.mu.
func (g *Group) drop(peer string) {
	delete(g.missed, peer)
	g.log.Info("a replica has gone, and its families are shared out", "replicas", len(g.missed)+1)
	select {
	case g.lost <- struct{}{}:
	default:
	}
}
