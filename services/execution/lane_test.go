package execution

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/wire"
)

func TestAReportWaitsOnlyBehindThoseThatMatterAsMuch(t *testing.T) {
	words := func(e *environment) { e.outbox.Put(text("hello")) }
	flood := func(e *environment) { e.outbox.Put(text(strings.Repeat("a", reportBytes))) }
	step := func(e *environment) { e.outbox.Put(wire.Item{Finished: &wire.Finished{}}) }
	teardown := func(e *environment) { e.end(errOrdered) }
	release := func(e *environment) {
		teardown(e)
		e.outbox.Put(wire.Item{Released: &wire.Released{}})
	}
	const later = laneTime / 4
	for name, c := range map[string]struct {
		ahead       []func(*environment)
		first, then func(*environment)
		waits       time.Duration
	}{
		"words behind words":           {[]func(*environment){words}, words, words, laneTime},
		"words that a step follows":    {[]func(*environment){words}, words, step, later},
		"a step beside words":          {[]func(*environment){words}, step, words, 0},
		"a step beside a flood":        {[]func(*environment){flood}, step, words, 0},
		"a step behind steps":          {[]func(*environment){step}, step, words, laneTime},
		"a teardown":                   {[]func(*environment){step, words}, release, words, 0},
		"words that a teardown ends":   {[]func(*environment){step, words}, words, teardown, later},
		"a step that a teardown joins": {[]func(*environment){step, words}, step, teardown, later},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &node{words: newLane(), steps: newLane()}
				with := func(fill func(*environment)) *environment {
					e := &environment{node: n, outbox: newOutbox()}
					e.ctx, e.end = context.WithCancelCause(t.Context())
					fill(e)
					return e
				}
				for _, fill := range c.ahead {
					entered := make(chan func())
					for range laneWidth {
						go func() { entered <- with(fill).awaitLane() }()
					}
					for range laneWidth {
						defer (<-entered)()
					}
				}

				e, start := with(c.first), time.Now()
				defer time.AfterFunc(later, func() { c.then(e) }).Stop()
				e.awaitLane()()
				require.Equal(t, c.waits, time.Since(start))
			})
		})
	}
}
