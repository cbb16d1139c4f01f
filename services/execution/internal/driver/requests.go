package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// announceWithin is how long a request waits to be described by its call. Word of the call
// may lag behind the request, as one to the MCP server comes through another pipe.
const announceWithin = 500 * time.Millisecond

// A request is something that the agent has asked, and that has no answer yet.
type request struct {
	// id is set if it came over ACP, and not through Belay's MCP server.
	id       json.RawMessage
	speaker  *speaker
	patience time.Duration
	// describe is nil once the request is reported.
	describe describer
	// reply gives the agent its answer. It is called once.
	reply func(wire.Reply)
}

// A describer returns what is asked, and whether that is all there is to know.
// Final says that there will be no more waiting.
type describer func(final bool) (contracts.Ask, bool)

// requests holds the open requests by number, which items and orders call Wait. It
// reports each to dispatch once, and answers each once.
type requests struct {
	link      *link
	out       *output
	settings  *settings
	workspace *workspace

	open map[uint64]*request
	last uint64
}

func (rs *requests) any() bool { return len(rs.open) > 0 }

// each visits the requests of one speaker, or all if that is nil, oldest first.
func (rs *requests) each(of *speaker, visit func(n uint64)) {
	for _, n := range slices.Sorted(maps.Keys(rs.open)) {
		if r := rs.open[n]; r != nil && (of == nil || r.speaker == of) {
			visit(n)
		}
	}
}

func (rs *requests) add(r *request) uint64 {
	rs.last++
	rs.open[rs.last] = r
	return rs.last
}

// raise adds a request, and reports it as soon as it can be described.
func (rs *requests) raise(r *request) uint64 {
	n := rs.add(r)
	switch {
	case rs.link.cancelled:
		rs.cancel(n) // That reports it too, so that its call is known not to have run.
	case !rs.report(n, false):
		rs.link.after(announceWithin, func() { rs.report(n, true) })
	}
	return n
}

// report passes a request on, unless more may yet be learnt about it and final is not set.
// It returns whether that is done.
func (rs *requests) report(n uint64, final bool) bool {
	r := rs.open[n]
	if r == nil || r.describe == nil {
		return true
	}
	ask, complete := r.describe(final)
	if !complete && !final {
		return false
	}
	r.describe = nil
	switch {
	case rs.link.cancelled:
		r.speaker.put(wire.Item{Asked: &contracts.RequestRaised{Ask: ask}})
	case rs.settings.isPlanning() && rs.workspace.isEditedBy(ask):
		rs.refuseEdit(n, ask)
	default:
		waiting := contracts.Waiting{Wait: n, PatienceMS: r.patience.Milliseconds()}
		r.speaker.put(wire.Item{Asked: &contracts.RequestRaised{Ask: ask, Waiting: waiting}})
	}
	return true
}

func (rs *requests) reportAll(final bool) { rs.each(nil, func(n uint64) { rs.report(n, final) }) }

// refuseEdit denies an edit of the workspace during a plan. Claude asks about those like
// any other, so a rule that allows edits would let them through.
func (rs *requests) refuseEdit(n uint64, ask contracts.Ask) {
	rs.open[n].speaker.put(notice("An edit was refused, as the agent is in plan mode: " + label(ask.Title)))
	denied := wire.Outcome{
		Kind: ask.Kind, Action: ask.Action, Result: contracts.RequestDenied,
		Reason: "Plan mode is on: change no files until the plan is approved.",
	}
	// Like an answer from dispatch, it comes once the caller is done with the request.
	go rs.link.do(func() { rs.answer(wire.Reply{Wait: n, Outcome: denied}) })
}

func (rs *requests) answer(reply wire.Reply) {
	if r := rs.open[reply.Wait]; r != nil {
		rs.report(reply.Wait, true)
		delete(rs.open, reply.Wait)
		r.reply(reply)
	}
}

// cancel answers a request for Belay's own reasons, which dispatch knows of.
func (rs *requests) cancel(n uint64) {
	rs.answer(wire.Reply{Wait: n, Outcome: wire.Outcome{Result: contracts.RequestCancelled}})
}

// withdraw cancels a request that the agent no longer waits for, and tells dispatch.
func (rs *requests) withdraw(n uint64) {
	if rs.open[n] != nil {
		rs.cancel(n)
		rs.out.put(wire.Item{Withdrawn: n})
	}
}

// withdrawID withdraws the request that has an ACP id.
func (rs *requests) withdrawID(id json.RawMessage) {
	for n, r := range rs.open {
		if r.id != nil && bytes.Equal(r.id, id) {
			rs.withdraw(n)
		}
	}
}

// withdrawWith withdraws a request if ctx ends before it is answered.
func (rs *requests) withdrawWith(ctx context.Context, n uint64) {
	r := rs.open[n]
	if r == nil {
		return
	}
	stop := context.AfterFunc(ctx, func() { rs.link.do(func() { rs.withdraw(n) }) })
	reply := r.reply
	r.reply = func(answer wire.Reply) {
		stop()
		reply(answer)
	}
}
