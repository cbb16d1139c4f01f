package main

const dispatch = "services/dispatch"

var dispatchFaults = []fault{
	{
		"ack a command early", dispatch,
		`case in.group.Has(l.ref):`, `case msg.Ack() == nil && in.group.Has(l.ref):`,
	},
	{
		"decide a delivery without reading the family's first", dispatch,
		`bus.FamilyInbox(ref, anySource), taken.Seq)`, `bus.FamilyInbox(ref, anySource), n.Seq-1)`,
	},
	{
		"decide again what another replica has refused", dispatch,
		`l.stored && !m.exists`, `false`,
	},
	{
		"let a request pass a stored command", dispatch,
		`case l.ahead != nil:`, `case l.ahead != nil && !l.isRequest():`,
	},
	{
		"take each repeat of a request for a new one", dispatch,
		`if source != wire.FromClient {`, `if l.passed { l.id = newID() }; if source != wire.FromClient {`,
	},
	{
		"answer before the effects", dispatch,
		`d.observer.Commit(result)`, `_ = d.answer(ctx, l, in, result, false)`,
	},
	{
		"no survey when a peer is lost", dispatch,
		"case <-s.group.Lost():\n\t\t\tagain = time.After(times.LateCommit)\n\t\tcase <-again:", `_ = again`,
	},
	{
		"miss a dead peer's late commit", dispatch,
		`case <-again:`, `_ = again`,
	},
	{
		"leave a dead replica its families", dispatch,
		`g.missed[peer]++`, ``,
	},
	{
		"leave an earlier release's consumers", dispatch,
		`if name != inboxConsumer {`, `if false {`,
	},
	{
		"work on one family at a time", dispatch,
		`semaphore.NewWeighted(quickSlots)`, `semaphore.NewWeighted(1)`,
	},
	{
		"skip the sweep", dispatch,
		`g.Go(func() error { return d.sweep(ctx) })`, ``,
	},
	{
		"skip the erasure", dispatch,
		`want.Erase && !had.Erase`, `false`,
	},
	{
		"fork without copying the checkpoints", dispatch,
		`to, created.Fork.Checkpoint)`, `to, contracts.Checkpoint{})`,
	},
	{
		"fork more than the run's conversation", dispatch,
		`Conversation(at.Child, at.Through)`, `Conversation(at.Child, source.Family.Seq)`,
	},
	{
		"leave the keys that came back", dispatch,
		`if wanted {`, `if wanted || true {`,
	},
}
