package thread_test

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/wire"
)

func prefix(child string) string { return when(child != "", child+": ") }

func (d *driver) threads(match func(wire.Orders) bool) (children []string) {
	for _, seat := range d.family.Effects().Seats {
		if match(seat.Orders) {
			children = append(children, seat.Orders.Child)
		}
	}
	return children
}

// duties are what the effects ask of a node besides running the agents.
func (d *driver) duties(agent string) (steps []string) {
	fx := d.family.Effects()
	for _, seat := range fx.Seats {
		work := slices.IndexFunc(fx.Work, func(w wire.Work) bool { return w.Seat == seat.Orders.Seat && w.Discard.Before == 0 && w.Chore == 0 })
		switch o := seat.Orders; {
		case o.Teardown:
			steps = append(steps, prefix(o.Child)+"report released")
		case slices.ContainsFunc(fx.Work, func(w wire.Work) bool { return w.Seat == o.Seat && w.Chore > 0 }):
			steps = append(steps, prefix(o.Child)+"chore")
		case o.Claimed && o.Launch != nil:
			steps = append(steps, prefix(o.Child)+"report ready "+agent)
		case o.Epoch != 0 && o.Run != "" && !o.Claimed:
			steps = append(steps, prefix(o.Child)+"claim")
		case work >= 0:
			steps = append(steps, prefix(o.Child)+"claim node="+fx.Work[work].Node)
		}
	}
	return steps
}

// heal plays sound services, which do what the effects ask and nothing else,
// and people who answer nothing.
func (d *driver) heal() {
	for range 1000 {
		fx := d.family.Effects()
		duties := d.duties("steerable")
		working := d.threads(func(o wire.Orders) bool { return o.Claimed })
		warm := d.threads(func(o wire.Orders) bool { return o.Epoch != 0 })
		switch {
		case len(duties) > 0:
			d.do(duties[0])
		case len(working) > 0:
			d.do(prefix(working[0]) + "report finished")
		case len(fx.Screenings) > 0:
			d.do("screen " + fx.Screenings[0].Request.ID)
		case !fx.Watch.At.IsZero():
			d.do("tick " + max(0, fx.Watch.At.Sub(d.now)).String())
		case len(warm) > 0:
			d.do(prefix(warm[0]) + "report closing idle")
		default:
			return
		}
	}
	require.Fail(d.t, "the family never comes to rest")
}

// resumeAll lifts the holds, which are all that may keep a healed family from its messages.
func (d *driver) resumeAll() {
	for range 100 {
		var held []string
		for _, d.child = range slices.Sorted(maps.Keys(d.audit.members)) {
			view := d.view()
			require.True(d.t, view.Held || len(view.Queue) == 0, "%q leaves a message waiting", d.child)
			if view.Held {
				held = append(held, d.child)
			}
		}
		if len(held) == 0 {
			return
		}
		for _, child := range held {
			d.do(prefix(child) + "resume")
		}
		d.heal()
	}
	require.Fail(d.t, "the family is held again and again")
}
