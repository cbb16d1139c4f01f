//go:build linux

package chaos

import (
	"flag"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	length = flag.Duration("chaos.for", 0, "how long to go on with faults; by default, each kind comes once")
	seed   = flag.Uint64("chaos.seed", 0, "the seed of the faults; a soak picks a new one by default")
)

func TestTheGuaranteesSurviveChaos(t *testing.T) {
	if deadline, ok := t.Deadline(); ok && *length > 0 {
		require.Less(t, *length+patience, time.Until(deadline), "go test would time out first: give it -timeout 0")
	}
	if *seed == 0 && *length > 0 {
		*seed = random(0, uint64(time.Now().UnixNano())).Uint64N(1e9)
	}
	t.Logf("-chaos.seed %d", *seed)
	d := deploy(t)
	u, tally := &users{d: d}, figures{}

	stop := u.start(*seed)
	d.torment(random(*seed, 0), u, tally)
	stop()
	d.log("the faults are over")
	if u.finish(); !t.Failed() && d.awaitReady() && d.awaitNothingLeft() {
		d.compareLists(u.threads())
	}
	d.log("the verdict is next")

	all := d.histories(u.decisions())
	for _, h := range all {
		tally.countHistory(h)
	}
	violations := d.convict(all, d.audit())
	t.Logf("seed %d:\n%s%6d violations", *seed, tally, violations)
}

// torment strikes with a few faults at a time. The short round has more at once, and
// none that lasts longer than it must.
func (d *deployment) torment(r *rand.Rand, u *users, tally figures) {
	u.awaitProgress(3 * crowd)
	for began := time.Now(); ; {
		for deck := d.deck(r); len(deck) > 0; {
			size := 6
			if *length > 0 {
				size = 1 + r.IntN(3)
			}
			group := deck[:min(size, len(deck))]
			deck = deck[len(group):]
			d.strike(r, group)
			for _, f := range group {
				tally.count("faults", f.kind)
			}
			u.awaitProgress(2 * crowd)
			if d.t.Failed() || *length > 0 && time.Since(began) > *length {
				return
			}
		}
		if *length == 0 {
			return
		}
	}
}

func (d *deployment) strike(r *rand.Rand, group []fault) {
	var faults sync.WaitGroup
	for i, f := range group {
		delay := time.Duration(i) * between(r, 0, time.Second)
		hold := max(f.least, between(r, 100*time.Millisecond, 4*time.Second))
		if *length > 0 && r.IntN(8) == 0 {
			hold = between(r, nodeTTL/2, 2*nodeTTL)
		}
		faults.Go(func() {
			pause(d.t.Context(), delay)
			f.begin()
			d.log("begun: " + f.kind + " " + f.target)
			if f.end != nil {
				pause(d.t.Context(), hold)
				f.end()
				d.log("ended: " + f.kind + " " + f.target)
			}
		})
	}
	faults.Wait()
}

func (d *deployment) log(text string) {
	d.t.Helper()
	d.t.Log(time.Now().Format(clock), strings.TrimSpace(text))
}

func random(seed, stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, stream)) //nolint:gosec // It must be repeatable.
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}
