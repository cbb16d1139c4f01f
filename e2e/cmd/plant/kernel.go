package main

const kernel = "internal/thread"

var kernelFaults = []fault{
	{
		"settle before teardown", kernel,
		`return len(s.Epochs) == 0 || s.Failure != ""`, `return true`,
	},
	{
		"skip the Stop gate on promote", kernel,
		`lane, no := d.admit(t, contracts.ModeSteer, c.Origin)`,
		`lane, no := d.admit(t, contracts.ModeSteer, c.Origin)
		if no != nil && no.Code == contracts.CodeRunStopping { lane, no = contracts.LaneSteer, nil }`,
	},
	{
		"accept a stale epoch", kernel,
		`t.Env.Epoch != r.Epoch || `, ``,
	},
	{
		"overwrite a real result", kernel,
		`	d.emit(s.Thread, s.run, &result)`,
		`	if result.AfterCancel && result.Outcome == contracts.ToolCompleted { result = contracts.ToolEnded{Call: result.Call, Outcome: contracts.ToolInterrupted} }
		d.emit(s.Thread, s.run, &result)`,
	},
	{
		"miss a native child's request when it asks", kernel,
		`	d.output(speaker{Thread: c, host: host}, item)`, `	if item.Asked == nil { d.output(speaker{Thread: c, host: host}, item) }`,
	},
	{
		"miss a native child's request when it ends", kernel,
		`r.Run == s.run && r.Wait != 0`, `r.Run == s.run && r.Wait != 0 && r.Run != ""`,
	},
	{
		"admit a late sibling", kernel,
		"if t.closing() {\n\t\treturn nil, contracts.Refuse(", "if false {\n\t\treturn nil, contracts.Refuse(",
	},
	{
		"send a lost node's message again", kernel,
		`if t.prompted() && !t.quarantined() {`, `if t.prompted() {`,
	},
	{
		"delete under a live agent", kernel,
		`alive := func(t *Thread) bool { return t.Env != nil || t.Run != nil }`, `alive := func(t *Thread) bool { return t.Run != nil }`,
	},
	{
		"move under a live agent", kernel,
		`|| d.inUse(owner) {`, `{`,
	},
	{
		"move without a save", kernel,
		`case d.justSaved == owner:`, `case true:`,
	},
	{
		"move a folder whose agent was lost", kernel,
		`return files.unsaved() != "" && !files.Discarded`, `return false`,
	},
	{
		"run during a rewind", kernel,
		` || d.rewinds(t) || d.Deleting`, ` || d.Deleting`,
	},
	{
		"retell what was rewound", kernel,
		`through = r.Through`, `through = r.Seq`,
	},
	{
		"call a cut-off turn completed", kernel,
		`reason != "" && reason != "end_turn"`, `reason == "cancelled"`,
	},
	{
		"leave out cached tokens", kernel,
		`CacheReadTokens: sane(report.CacheReadTokens), `, ``,
	},
	{
		"keep the agent through a change of model", kernel,
		`case t.Env != nil && t.changedBy(next.Message):`, `case false:`,
	},
	{
		"steer a change of model into a turn", kernel,
		` && !t.changedBy(next.Message):`, `:`,
	},
	{
		"go on after a Stop, when the usage limit ends", kernel,
		`t.Held, t.ResumesAt = true, time.Time{}`, `t.Held = true`,
	},
	{
		"drop a turn that the agent began", kernel,
		`d.began(t)`, ``,
	},
	{
		"let approvals count without every wall", kernel,
		`r.Walled = f.hostOf(r).walled()`, `r.Walled = true`,
	},
}
