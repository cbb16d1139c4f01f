package driver

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// wakesWithin is how long after the end of a command an idle agent may yet wake. It
	// takes milliseconds, but nothing says so when it will not: the model may have heard
	// of the end during its turn, or have killed the command itself.
	wakesWithin  = 2 * time.Second
	mostCommands = 32
)

// background lists the commands that Claude has left running, as the end of one may wake it.
type background struct {
	link *link
	out  *output

	// commands include those that have ended, until it is known whether that wakes the agent.
	commands   []backgroundCommand
	stopExpiry func()
}

type backgroundCommand struct {
	id, text string
	ended    bool
}

func hasEnded(c backgroundCommand) bool { return c.ended }

func (b *background) any() bool { return len(b.commands) > 0 }

// list takes all that is now in the background. Subagents are children, and no commands.
func (b *background) list(tasks []backgroundTask, speakers []*speaker) {
	tasks = slices.DeleteFunc(tasks, func(t backgroundTask) bool { return t.Ambient || t.Type == "local_agent" })
	for i, c := range b.commands {
		b.commands[i].ended = !slices.ContainsFunc(tasks, func(t backgroundTask) bool { return t.ID == c.id })
	}
	added := false
	for _, t := range tasks {
		if slices.ContainsFunc(b.commands, func(c backgroundCommand) bool { return c.id == t.ID }) {
			continue
		}
		if i := slices.IndexFunc(b.commands, hasEnded); i >= 0 && len(b.commands) == mostCommands {
			b.commands = slices.Delete(b.commands, i, i+1) // One that has ended gives way to one that goes on.
		}
		if len(b.commands) < mostCommands {
			b.commands = append(b.commands, backgroundCommand{id: t.ID, text: label(t.command(speakers))})
			added = true
		}
	}
	if added {
		b.report()
	}
}

// command prefers the command of the open call that has started a task to the
// model's description of it.
func (t backgroundTask) command(speakers []*speaker) string {
	for _, s := range speakers {
		for _, c := range s.calls {
			var input struct{ Description string }
			if c.Command != "" && c.Input.Decode(&input) == nil && input.Description == t.Description {
				return c.Command
			}
		}
	}
	return t.Description
}

// expire forgets the commands that have ended, if the agent is idle and stays so.
func (b *background) expire(running bool) {
	if b.stopExpiry != nil {
		b.stopExpiry()
	}
	if !running && slices.ContainsFunc(b.commands, hasEnded) {
		b.stopExpiry = b.link.after(wakesWithin, b.forgetEnded)
	}
}

func (b *background) forgetEnded() {
	if slices.ContainsFunc(b.commands, hasEnded) {
		b.commands = slices.DeleteFunc(b.commands, hasEnded)
		b.report()
	}
}

func (b *background) report() {
	texts := make([]string, len(b.commands))
	for i, c := range b.commands {
		texts[i] = c.text
	}
	b.out.putNow(wire.Item{Background: &contracts.AgentBackground{Commands: texts}})
	b.out.signalChange()
}
