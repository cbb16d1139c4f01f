package lifecycle

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// news are the steps that a random history draws from, besides the results of actions.
var news = []string{
	"item run=r1", "item run=r1 again old", "item run=r2", "item run=r1 standby", "item chore=7", "item epoch=1",
	"item discard=2", "orders", "orders run=r1", "orders chore=7 epoch=1", "orders epoch=1", "orders run=r2 epoch=1",
	"orders run=r1 claimed epoch=1 launch", "orders run=r1 claimed epoch=1 prompt=3 steer=4",
	"orders run=r2 claimed epoch=1 prompt=9", "orders epoch=1 teardown", "orders run=r1 claimed epoch=2 node=n2",
	"marker epoch=1", "marker epoch=2", "activity", "activity subagents", "visit", "visit attached", "lapse", "expired", "replied", "crashed",
}

// auditor follows one environment at a time, from the actions and their results alone.
type auditor struct {
	*player
	history []string
	settled map[uint64]bool
	// opener is the item of the environment that exists, or 0.
	opener                            uint64
	interrupted, killed, dead, proven bool
	reported                          bool
	// acks counts the openers that were acked.
	acks int
}

func (a *auditor) check(ok bool, rule string) {
	if !ok {
		a.t.Fatalf("%s, but: %q", rule, a.history)
	}
}

func (a *auditor) step(step string) {
	a.history = append(a.history, step)
	switch slow := a.slow.(type) {
	case Kill:
		a.dead = step == "ok"
	case EndGit:
		a.proven = a.dead && step == "ok"
	case Flush:
		a.reported = step == "ok" && slow.Items[len(slow.Items)-1].Released != nil
	}
	before, item := a.State, a.Item.ID
	queue, held := slices.Clone(before.Queue), slices.Clone(before.Env.Held)
	for _, action := range a.do(step) {
		a.see(action, item)
	}
	a.check(slices.Equal(queue, before.Queue) && slices.Equal(held, before.Env.Held), "Step leaves its state as it was")
}

func (a *auditor) see(action Action, inHand uint64) {
	if isSlow(action) && a.opener != 0 && a.interrupted && !a.killed {
		_, cancels := action.(Cancel)
		_, kills := action.(Kill)
		a.check(cancels || kills, "a kill waits for nothing but the cancel")
	}
	settle := func(item Item) {
		a.check(!a.settled[item.ID], "an item is settled once")
		a.settled[item.ID] = true
	}
	switch action := action.(type) {
	case Open:
		a.opener, a.interrupted, a.killed, a.dead, a.proven, a.reported = inHand, false, false, false, false, false
	case Interrupt:
		a.interrupted = true
	case Kill:
		a.killed = true
	case Release:
		a.check(a.opener == 0 || a.proven, "the lease is released only when the agent and its git are dead")
	case Dispose:
		a.opener = 0
	case Ack:
		settle(action.Item)
		if action.ID == a.opener {
			a.acks++
			a.check(a.reported, "an environment's item is acked only when its teardown is reported")
		}
	case GiveBack:
		settle(action.Item)
	case Drop:
		settle(action.Item)
	}
}

func TestRandomHistoriesKeepTheRules(t *testing.T) {
	acks := 0
	for seed := range uint64(2000) {
		dice := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // It has to repeat.
		a := &auditor{player: newPlayer(t), settled: map[uint64]bool{}}
		result := func() string { return []string{"ok", "ok", "ok", "ok", "ok", "fails"}[dice.IntN(6)] }
		shutdown := []string{"shutdown draining", "shutdown ending", "shutdown giving-up"}
		for range 100 {
			switch n := dice.IntN(100); {
			case n < 45 && a.slow != nil:
				a.step(result())
			case n < 70 && a.Phase == Claiming:
				a.step("orders claimed epoch=1 launch run=" + a.Claim)
			case n == 99 && len(shutdown) > 0:
				a.step(shutdown[0])
				shutdown = shutdown[1:]
			default:
				a.step(news[dice.IntN(len(news))])
			}
		}
		for _, stage := range shutdown {
			a.step(stage)
		}
		for steps := 0; a.slow != nil; steps++ {
			a.check(steps < 20, "a shutdown comes to an end")
			a.step(result())
		}
		a.check(a.Phase == Idle && len(a.settled) == int(a.items), "a shutdown leaves no item unsettled") //nolint:gosec // There are few.
		acks += a.acks
	}
	require.Greater(t, acks, 100, "too few histories got as far as an ack")
}
