package puppet

// Voice speaks for the agent itself, or for one of its native subagents.
type Voice struct {
	process *Process
	session string
	// parentCall is set for a subagent that shares its parent's session.
	parentCall string
}

// Frame encodes a session/update as a line, for [Process.Write].
func (v Voice) Frame(u Object) []byte {
	if v.parentCall != "" {
		u["_meta"] = Object{"claudeCode": Object{"parentToolUseId": v.parentCall}}
	}
	return update(v.session, u)
}

// Update sends a session/update.
func (v Voice) Update(u Object) {
	v.process.puppet.tb.Helper()
	v.process.do("Write", v.Frame(u))
}

// Say sends a piece of the reply.
func (v Voice) Say(text string) {
	v.process.puppet.tb.Helper()
	v.Update(Text(text))
}

// Subagent is a native subagent.
type Subagent struct {
	Voice
	parent Voice
}

// Spawn announces a subagent with a session of its own, as ACP has it.
func (v Voice) Spawn(title string) Subagent {
	v.process.puppet.tb.Helper()
	s := v.SpawnUnannounced(title)
	v.Update(Object{"sessionUpdate": "subagent_update", "sessionId": s.session, "title": title, "state": Object{"state": "running"}})
	return s
}

// SpawnUnannounced is Spawn without a word to Belay.
func (v Voice) SpawnUnannounced(title string) Subagent {
	return Subagent{Voice{process: v.process, session: v.session + "/" + title}, v}
}

// SpawnByCall starts a subagent as Claude does: with a tool call, which each of
// the subagent's updates names. The title is the call's id too.
func (v Voice) SpawnByCall(title string) Subagent {
	v.process.puppet.tb.Helper()
	v.Update(Object{
		"sessionUpdate": "tool_call", "toolCallId": title, "status": "in_progress",
		"kind": "think", "title": title, "rawInput": Object{"description": title},
	})
	return Subagent{Voice{process: v.process, session: v.session, parentCall: title}, v}
}

// End has the parent say that the subagent has finished.
func (s Subagent) End() {
	s.process.puppet.tb.Helper()
	if s.parentCall != "" {
		s.parent.Update(Result(s.parentCall, "finished"))
		return
	}
	s.parent.Update(Object{"sessionUpdate": "subagent_update", "sessionId": s.session, "state": Object{"state": "idle", "stopReason": "end_turn"}})
}
