package main

const node = "services/execution"

var nodeFaults = []fault{
	{
		"release before the kill is done", node,
		`err := e.site.killTree(ctx, e.tree, e.site.Config.KillGrace)`,
		`var err error; go e.site.killTree(ctx, e.tree, e.site.Config.KillGrace)`,
	},
	{
		"ack a run early", node,
		`open.Launch = orders.Launch`, `open.Launch = orders.Launch; m.do(Ack{m.Env.Held[0]}); m.Env.Held = nil`,
	},
	{
		"ack an environment's item when its first run ends", node,
		`item.Run != m.Env.Opener.Run && m.Orders.Outlives(item.Work)`,
		`m.Orders.Revision >= item.Revision && m.Orders.Run != item.Run`,
	},
	{
		"connect to a host that was denied", node,
		`return false, closedBy(*known)`, `return false, nil`,
	},
}
