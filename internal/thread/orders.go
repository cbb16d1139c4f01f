package thread

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Orders returns what a node needs to know about one thread of the family.
func (f *Family) Orders(child string) wire.Orders {
	orders := wire.Orders{Seat: wire.Seat{Ref: f.Ref, Child: child}}
	t := f.thread(child)
	if t == nil {
		return orders
	}
	if t.Run != nil {
		orders.Run, orders.Claimed = t.Run.ID, t.claimed()
	}
	orders.Chore = f.chore(t)
	env := t.Env
	if env == nil {
		return orders
	}
	orders.Epoch, orders.Node, orders.Incarnation, orders.Reports = env.Epoch, env.Node, env.Incarnation, env.Reports
	orders.Teardown = t.closing() || t.quarantined()
	if !t.quarantined() {
		orders.Opener = env.Opener
	}

	switch {
	case !orders.Teardown && !env.Ready:
		orders.Launch = &wire.Launch{Setup: t.Setup, Plan: t.Plan, Tools: t.Tools, Session: t.Session, History: t.History, Inherited: t.Inherited, Place: f.place(t)}
		if t.Session != "" {
			orders.Launch.Reported = wire.Reported{Tokens: t.Tokens, Cost: t.Cost}
		}
		orders.Launch.Reverts = t.Worked.Model != "" && t.Setup.Model == "" || t.Worked.Effort != "" && t.Setup.Effort == ""
		if t.Child == "" && len(f.Rewinds) > 0 && t.History > 0 {
			orders.Launch.Spans = f.Conversation(t.Child, t.History)
		}
	case !orders.Teardown:
		orders.Pending = firstOrders(env.Pending)
		orders.More = len(orders.Pending) < len(env.Pending)
	case env.Closing == contracts.CloseRestart && len(env.Pending) > 0 && env.Pending[0].Prompt != nil:
		// The message that a restart overtook is still part of the conversation.
		// Left out, it would come back and run after the one that replaced it.
		orders.Pending = env.Pending[:1]
	}
	return orders
}

// firstOrders returns as many as surely fit a message. The rest follow when the
// node has reported these.
func firstOrders(pending []wire.Order) []wire.Order {
	size := 0
	for i, o := range pending {
		if size > contracts.MaxBody {
			return pending[:i]
		}
		switch m := messageOf(o); {
		case m != nil:
			size += sizeOf(*m)
		case o.Reply != nil:
			size += o.Reply.Size() + min(len(o.Reply.Tasks), 1)*contracts.MaxBody
		default:
			for _, outcome := range o.Continue.Outcomes {
				size += outcome.Size()
			}
		}
	}
	return pending
}

func messageOf(o wire.Order) *contracts.Message {
	if o.Prompt != nil {
		return o.Prompt
	}
	return o.Steer
}
