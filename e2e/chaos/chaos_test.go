//go:build linux

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	length = flag.Duration("chaos.for", 0, "how long to go on with faults; by default, each kind comes once")
	seed   = flag.Uint64("chaos.seed", 0, "the seed of the faults; a soak picks a new one by default")
	only   = flag.String("chaos.only", "", "a regular expression for the kinds of fault to use")
	except = flag.String("chaos.except", "^$", "a regular expression for the kinds of fault to leave out")
)

const idleCrash = "crash after a long idle time"

func wanted(kind string) bool {
	return regexp.MustCompile(*only).MatchString(kind) && !regexp.MustCompile(*except).MatchString(kind)
}

// shareIfShort lets the waits of the short round overlap. A soak has the CPU to itself.
func shareIfShort(t *testing.T) {
	t.Helper()
	if *length == 0 {
		t.Parallel()
	}
}

func TestTheGuaranteesSurviveChaos(t *testing.T) {
	if deadline, ok := t.Deadline(); ok && *length > 0 {
		require.Less(t, *length+2**patience, time.Until(deadline), "go test would time out first: give it -timeout 0")
	}
	if *seed == 0 && *length > 0 {
		*seed = random(0, uint64(time.Now().UnixNano())).Uint64N(1e9)
	}
	t.Logf("-chaos.seed %d", *seed)
	shareIfShort(t)
	d := deploy(t)
	u, tally := newUsers(d), figures{}

	u.torment(random(*seed, 0), tally)
	d.log("the faults are over")
	d.awaitReady()
	u.finish()
	d.log("the users have finished")
	d.awaitNothingLeft()
	d.eventuallyEach(*patience, "every server is healthy", d.checkHealth)
	d.compareCopies()
	erased := u.erased()
	d.awaitErased(erased)
	d.checkKeys(d.of("execution")...)
	all := d.histories(u.decisions())
	d.compareProjections(all)
	d.compareRebuilt(all)
	d.log("the verdict is next")

	for _, h := range all {
		tally.countHistory(h)
	}
	violations := d.convict(all, d.audit(), judge)
	t.Logf("seed %d:\n%s%6d erased texts searched for\n%6d waits in vain\n%6d violations", *seed, tally, len(erased), d.inVain.Load(), violations)
}

// torment strikes with a few faults at a time. The short round has more at once, and
// none that lasts longer than it must. A soak has an idle time in each quarter of an hour.
func (u *users) torment(r *rand.Rand, tally figures) {
	const idleEvery, mostStalls = 15 * time.Minute, 3
	d, stop := u.d, u.start(crowd+stewards)
	defer func() { stop() }()
	u.awaitProgress(3 * crowd)
	began, idleAt, stalls := time.Now(), min(*length, idleEvery)/3, 0
	over := func(deck []fault) bool {
		return stalls == mostStalls || *length == 0 && len(deck) == 0 || *length > 0 && time.Since(began) > *length
	}
	for deck := d.deck(r); !over(deck); {
		size := 7
		if *length > 0 {
			size = 1 + r.IntN(3)
		}
		if len(deck) == 0 {
			deck = d.deck(r)
		}
		var group []fault
		group, deck = deal(deck, size)
		d.strike(r, group)
		for _, f := range group {
			tally.count("faults", f.kind)
		}
		if !u.awaitProgress(2 * crowd) {
			stalls++
			d.log("the test has failed, and restarts everything to see what else it can find")
			for _, p := range d.of(everything...) {
				p.Restart()
			}
		}
		if *length > idleAt+longIdle && time.Since(began) > idleAt && wanted(idleCrash) {
			stop()
			u.crashWhenIdle()
			tally.count("faults", idleCrash)
			stop, idleAt = u.start(crowd+stewards), idleAt+idleEvery
		}
	}
}

func (d *deployment) strike(r *rand.Rand, group []fault) {
	if slices.ContainsFunc(group, func(f fault) bool { return f.hindersServers || f.needsServers }) {
		d.serversSpared.Lock()
		defer d.serversSpared.Unlock()
	}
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
	line := time.Now().Format(clock) + " " + strings.TrimSpace(text)
	d.t.Log(line)
	_, _ = fmt.Fprintln(d.diary, line) // The test's output has it too.
}

func random(seed, stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, stream)) //nolint:gosec // It must be repeatable.
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}
