package main

const node = "services/execution"

var nodeFaults = []fault{
	{
		"release before the kill is done", node,
		`err = e.tree.Kill(ctx)`, `go e.tree.Kill(ctx)`,
	},
	{
		"ack a run early", node,
		`w.env = w.open(j, orders, term)`, `_ = j.msg.Ack(); w.env = w.open(j, orders, term)`,
	},
	{
		"ack an environment's item when its first run ends", node,
		`j.Run != h.opener.Run && orders.Outlives(j.Work)`, `orders.Revision >= j.Revision && orders.Run != j.Run`,
	},
}
