package main

const dispatch = "services/dispatch"

var dispatchFaults = []fault{
	{
		"ack a command early", dispatch,
		`case in.group.Has(e.ref):`, `case msg.Ack() == nil && in.group.Has(e.ref):`,
	},
	{
		"decide a delivery without reading the family's first", dispatch,
		`bus.FamilyInbox(ref, anySource), taken.Seq)`, `bus.FamilyInbox(ref, anySource), n.Seq-1)`,
	},
	{
		"decide again what another replica has refused", dispatch,
		`e.stored && !m.exists`, `false`,
	},
	{
		"let a request pass a stored command", dispatch,
		`case e.ahead != nil:`, `case e.ahead != nil && !e.isRequest():`,
	},
	{
		"take each repeat of a request for a new one", dispatch,
		`e.open(msg)`, `e.open(msg); if e.passed { e.id = newID() }`,
	},
	{
		"answer before the effects", dispatch,
		`d.count(*e, in, result)`, `_ = d.answer(ctx, *e, in, result, false)`,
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
		`s.once(ctx)`, `s.pick(s.world.now())`,
	},
	{
		"skip the erasure", dispatch,
		`wire.ErasureSubject(ref); set.Erase`, `wire.ErasureSubject(ref); false`,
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
