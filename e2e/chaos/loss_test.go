//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Receipts and messages go with the lost writes, so this is no fault for the test of the guarantees.
func TestThreadsGoOnWhenEveryServerLosesItsTail(t *testing.T) {
	shareIfShort(t)
	cases := []struct {
		name       string
		wholeStore bool
		crash      []string
	}{
		{"of the journals, and the services live", false, []string{"server"}},
		{"of the whole store, and everything crashes", true, everything},
		{"of the journals, and everything crashes", false, everything},
		{"of the whole store, and the services live", true, []string{"server"}},
	}
	if *length == 0 {
		cases = cases[:1]
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			d := deploy(t)
			u := newUsers(d)
			stop := u.start(crowd)
			defer stop()
			d.eventually("every thread exists", func(context.Context) error {
				if len(d.record.threads()) < openThreads {
					return errors.New("some do not")
				}
				return nil
			})
			goBack := d.copyStores(c.wholeStore)
			u.awaitProgress(3 * crowd)
			crash := kill("", d.of(c.crash...)...)
			crash.begin()
			goBack()
			d.record.forget()
			crash.end()
			d.log("the tails are lost")
			u.awaitProgress(crowd)
			stop()

			u.eachThread(func(thread string) { u.runElsewhere(thread, "") })
			d.awaitNothingLeft()
			all := d.histories(nil)
			d.compareProjections(all)
			d.convict(all, d.audit(), judgeAfterLoss)
			d.log(fmt.Sprintf("of %d threads, %d say that they lost events", len(all), all.count((*history).tellsOfLoss)))
			assert.NotZero(t, all.count((*history).tellsOfLoss))
		})
	}
}

// copyStores returns a function that takes the servers, while they are down, back to this moment.
func (d *deployment) copyStores(whole bool) (goBack func()) {
	group, ok := d.awaitCurrent(contracts.StreamEvents, "")
	require.True(d.t, ok)
	var folders []string
	for _, p := range d.of("server") {
		p.Freeze()
		defer p.Thaw()
		if whole {
			folders = append(folders, d.storeFolder(p))
		} else {
			folders = append(folders, d.streamFolder(p, contracts.StreamEvents), d.raftFolder(p, group))
		}
	}
	aside := func(i int) string { return fmt.Sprint(d.dir, "/earlier", i) }
	for i, folder := range folders {
		copyFolder(d.t, folder, aside(i))
	}
	return func() {
		for i, folder := range folders {
			require.NoError(d.t, os.RemoveAll(folder))
			copyFolder(d.t, aside(i), folder)
		}
	}
}

// judgeAfterLoss lets a thread differ from what its agents did only if it says that it
// has lost events. None may have two agents at once.
func judgeAfterLoss(h *history) []violation {
	t := &trial{history: h}
	t.checkOverlap(t.lives())
	if !h.tellsOfLoss() {
		t.checkAgents()
	}
	return t.violations
}

func (h *history) tellsOfLoss() bool {
	return slices.ContainsFunc(h.events, contracts.Event.TellsOfLoss)
}

func (all histories) count(fits func(*history) bool) (n int) {
	for _, h := range all {
		if fits(h) {
			n++
		}
	}
	return n
}
