package main

import "github.com/belay-run/belay/e2e/internal/overlay"

type fault struct {
	name string
	overlay.Edit
}

func plant(name, file, old, broken string) fault {
	return fault{name, overlay.Edit{File: file, Old: old, New: broken}}
}

var faults = []fault{
	plant("settle before teardown", "pkg/thread/stop_outcome.go",
		`return len(s.Epochs) == 0 || s.Failure != ""`, `return true`),
	plant("release before the kill is done", "services/execution/teardown.go",
		`err = e.tree.Kill(ctx)`, `go e.tree.Kill(ctx)`),
	plant("skip the Stop gate on promote", "pkg/thread/send.go",
		`lane, no := d.admit(t, contracts.ModeSteer, c.Origin)`,
		`lane, no := d.admit(t, contracts.ModeSteer, c.Origin)
		if no != nil && no.Code == contracts.CodeRunStopping { lane, no = contracts.LaneSteer, nil }`),
	plant("ack a command early", "services/dispatch/inbox.go",
		`defer bus.KeepInProgress(msg, failover)()`, `_ = msg.Ack()`),
	plant("ack a run early", "services/execution/worker.go",
		`j.finish(w.carryOut(j.Work, j.placed))`, `_ = j.msg.Ack(); j.finish(w.carryOut(j.Work, j.placed))`),
	plant("accept a stale epoch", "pkg/thread/report.go",
		`t.Env.Epoch != r.Epoch || `, ``),
	plant("overwrite a real result", "pkg/thread/run.go",
		`	d.emit(s.Thread, s.run, &result)`,
		`	if result.AfterCancel && result.Outcome == contracts.ToolCompleted { result = contracts.ToolEnded{Call: result.Call, Outcome: contracts.ToolInterrupted} }
		d.emit(s.Thread, s.run, &result)`),
	plant("skip the sweep", "services/dispatch/dispatch.go",
		`g.Go(func() error { return d.sweep(ctx) })`, ``),
	plant("miss a native child's request when it asks", "pkg/thread/natives.go",
		`	d.output(speaker{Thread: c, host: host}, item)`, `	if item.Asked == nil { d.output(speaker{Thread: c, host: host}, item) }`),
	plant("miss a native child's request when it ends", "pkg/thread/natives.go",
		`r.Run == s.run && r.Wait != 0`, `r.Run == s.run && r.Wait != 0 && r.Run != ""`),
	plant("admit a late sibling", "pkg/thread/tasks.go",
		"if t.closing() {\n\t\treturn nil, contracts.Refuse(", "if false {\n\t\treturn nil, contracts.Refuse("),
	plant("commit without the expected sequence", "pkg/journal/journal.go",
		`jetstream.WithExpectLastSequencePerSubject(e.Revision)`, `jetstream.WithRetryAttempts(1)`),
	plant("forget old receipts", "pkg/journal/receipts.go",
		`if !e.indexed {`, `if true {`),
	plant("send a lost node's message again", "pkg/thread/run.go",
		`if t.prompted() && !t.quarantined() {`, `if t.prompted() {`),
	plant("delete under a live agent", "pkg/thread/lifecycle.go",
		`t.Env != nil || t.Run != nil || len(d.Stops) > 0`, `t.Run != nil || len(d.Stops) > 0`),
	plant("move under a live agent", "pkg/thread/gate.go",
		`|| d.inUse(owner) {`, `{`),
	plant("move without a save", "pkg/thread/gate.go",
		`case d.justSaved == owner:`, `case true:`),
	plant("move a folder whose agent was lost", "pkg/thread/gate.go",
		`return files.unsaved() != "" && !files.Discarded`, `return false`),
	plant("run during a rewind", "pkg/thread/advance.go",
		` || d.rewinds(t) {`, ` {`),
	plant("retell what was rewound", "pkg/thread/rewind.go",
		`through = r.Through`, `through = r.Seq`),
	plant("call a cut-off turn completed", "pkg/thread/run.go",
		`reason != "" && reason != "end_turn"`, `reason == "cancelled"`),
	plant("leave out cached tokens", "pkg/thread/usage.go",
		`CacheReadTokens: sane(report.CacheReadTokens), `, ``),
	plant("keep the agent through a change of model", "pkg/thread/advance.go",
		`case t.Env != nil && t.changedBy(next.Message):`, `case false:`),
	plant("steer a change of model into a turn", "pkg/thread/advance.go",
		` && !t.changedBy(next.Message):`, `:`),
	plant("go on after a Stop, when the usage limit ends", "pkg/thread/waits.go",
		`case *contracts.QueueHeld, `, `case `),
	plant("drop a turn that the agent began", "pkg/thread/report.go",
		`d.began(t)`, ``),
	plant("skip the erasure", "services/dispatch/effects.go",
		`want.Erase && !had.Erase`, `false`),
	plant("fork without copying the checkpoints", "services/dispatch/fork.go",
		`to, created.Fork.Checkpoint)`, `to, contracts.Checkpoint{})`),
	plant("fork more than the run's conversation", "services/dispatch/fork.go",
		`Conversation(at.Child, at.Through)`, `Conversation(at.Child, source.Family.Seq)`),
	plant("fail every read of a damaged value", "pkg/bus/bucket.go",
		"value, _ := k.value(stored)\n\treturn value, nil", `return decodeEntry[T](stored)`),
	plant("wait for a heartbeat to expire", "pkg/bus/expiry.go",
		`if stored.ttl() == 0 {`, `if true {`),
	plant("leave the keys that came back", "services/dispatch/mend.go",
		`if wanted {`, `if wanted || true {`),
	plant("remove without overwriting", "pkg/bus/shred.go",
		`{"seq":%d}`, `{"seq":%d,"no_erase":true}`),
	plant("keep no audit of a deleted thread", "pkg/journal/erase.go",
		`len(found.doomed) == 0 ||`, `true ||`),
	plant("keep the commit beside its redacted copy", "pkg/journal/redact.go",
		`if c.IsCopy() {`, `if true {`),
}
