package puppet

// These methods say what Claude says of itself beyond ACP. Only an agent that does so
// can begin a turn by itself.

// Wake says that the agent has set to work.
func (p *Process) Wake() {
	p.puppet.tb.Helper()
	p.system("session_state_changed", Object{"state": "running"})
	p.system("init", Object{})
}

// Rest says that it has nothing more to do.
func (p *Process) Rest() {
	p.puppet.tb.Helper()
	p.system("session_state_changed", Object{"state": "idle"})
}

// Background says which commands go on in the background.
func (p *Process) Background(commands ...string) {
	p.puppet.tb.Helper()
	tasks := []Object{}
	for _, command := range commands {
		tasks = append(tasks, Object{"task_id": command, "task_type": "local_bash", "description": command})
	}
	p.system("background_tasks_changed", Object{"tasks": tasks})
}

func (p *Process) system(subtype string, message Object) {
	p.puppet.tb.Helper()
	message["type"], message["subtype"] = "system", subtype
	p.Notify("_claude/sdkMessage", Object{"message": message})
}
