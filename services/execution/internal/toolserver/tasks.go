package toolserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	defaultWait = 10 * time.Minute
	// longestText keeps a task's message well within a report.
	longestText = 128 << 10
)

// taskTools describes delegation to a model. Agents are those that the node can start.
func taskTools(agents []string) []contracts.Tool {
	tool := func(verb wire.TaskVerb, description string, required []string, fields map[string]string) contracts.Tool {
		properties := map[string]any{}
		for name, about := range fields {
			properties[name] = map[string]any{"type": "string", "description": about}
		}
		if verb == wire.WaitTask {
			properties["timeout_seconds"] = map[string]any{"type": "number", "description": "Return after this long even if they go on. The default is 600."}
		}
		if verb == wire.CheckTask {
			properties["page"] = map[string]any{"type": "integer", "minimum": 1, "description": "Read the task's whole result, a page at a time, from 1. " +
				"A result that begins with " + cutMark + " is only its end."}
		}
		if verb == wire.StartTask {
			properties["checkout"] = map[string]any{"type": "boolean", "description": "Let it work in a copy of your files as they are now, " +
				"without the ignored ones. Its result then has a diff, and the name of a file with all of it for git apply."}
		}
		schema, _ := contracts.ValueOf(map[string]any{"type": "object", "properties": properties, "required": required}) // It is only strings.
		return contracts.Tool{Name: string(verb), Description: description, InputSchema: schema}
	}
	const one, all = "The task's id, such as c1.", "The task's id, such as c1. Leave it out for all that are at work or have a new result."
	return []contracts.Tool{
		tool(wire.StartTask, "Give a task to another agent. It works beside you in your workspace, unless it gets a checkout, and knows only what you tell it. "+
			"This returns at once. Wait for the task, or end your turn: a message will wake you with its result.",
			[]string{"agent", "prompt"}, map[string]string{
				"agent":  "One of: " + strings.Join(agents, ", ") + ". The agent named shell runs the prompt as a shell command.",
				"prompt": "All that it needs to know, and what to report.", "title": "A few words for people.", "model": "A model other than the agent's usual one.",
			}),
		tool(wire.CheckTask, "See how tasks stand, with the results of those that have ended.", []string{}, map[string]string{"task": all}),
		tool(wire.WaitTask, "Wait until tasks have ended, and get their results.", []string{}, map[string]string{"task": all}),
		tool(wire.MessageTask, "Send a task a further message. It reads it after its current turn. Its result is its reply to the last message.",
			[]string{"task", "message"}, map[string]string{"task": one, "message": "The message."}),
		tool(wire.StopTask, "Stop a task and all that it started. This returns when their processes are dead.", []string{"task"}, map[string]string{"task": one}),
	}
}

// delegation serves one environment's task tools.
type delegation struct {
	Backend
	// open is the result that is being read. Any other call closes it, as that may bring a newer one.
	open atomic.Pointer[book]
}

func (d *delegation) call(ctx context.Context, verb wire.TaskVerb, input contracts.Value) *mcp.CallToolResult {
	var args struct {
		Task, Agent, Model, Title, Prompt, Message string
		Timeout                                    float64 `json:"timeout_seconds"`
		Checkout                                   bool
		Page                                       int
	}
	err := input.Decode(&args)
	call := wire.TaskCall{
		Verb: verb, Task: contracts.Abridge(strings.ToLower(strings.TrimSpace(args.Task)), contracts.MaxName),
		Agent: contracts.Abridge(strings.TrimSpace(args.Agent), contracts.MaxLabel), Model: args.Model,
		Title: contracts.Abridge(args.Title, contracts.MaxLabel), Text: cmp.Or(args.Prompt, args.Message), Checkout: args.Checkout && verb == wire.StartTask,
	}
	if err = cmp.Or(err, d.check(call)); err != nil {
		return result(err.Error(), true)
	}
	if verb == wire.CheckTask && args.Page > 0 {
		text, err := d.read(ctx, call, args.Page)
		if err != nil {
			return result(err.Error(), true)
		}
		return result(text, false)
	}
	d.open.Store(nil)
	patience := defaultWait
	if args.Timeout > 0 {
		patience = time.Duration(min(args.Timeout, 24*60*60) * float64(time.Second))
	}
	tasks, err := d.Task(ctx, call, patience)
	if err != nil {
		return result(err.Error(), true)
	}
	return result(describe(tasks), false)
}

func (d *delegation) read(ctx context.Context, check wire.TaskCall, page int) (string, error) {
	if check.Task == "" {
		return "", errors.New("a page is of one task's result: name the task")
	}
	if open := d.open.Load(); open != nil && open.task == check.Task && page > 1 {
		return open.page(page)
	}
	tasks, err := d.Task(ctx, check, defaultWait)
	if err != nil || len(tasks) != 1 || tasks[0].Result+tasks[0].Error == "" {
		return describe(tasks), err
	}
	reply := tasks[0].Result
	if IsCut(tasks[0]) {
		if reply, err = d.Reply(ctx, tasks[0]); err != nil {
			return "", fmt.Errorf("the whole result could not be read (%w): try again", err)
		}
	}
	open := bookOf(tasks[0], reply)
	d.open.Store(open)
	return open.page(page)
}

func (b Backend) check(call wire.TaskCall) error {
	switch {
	case call.Verb == wire.StartTask && !slices.Contains(b.Agents, call.Agent):
		return fmt.Errorf("there is no agent %q on this node: choose one of %s", call.Agent, strings.Join(b.Agents, ", "))
	case (call.Verb == wire.StartTask || call.Verb == wire.MessageTask) && strings.TrimSpace(call.Text) == "":
		return errors.New("the text is empty: say what the task is to do")
	case len(call.Text) > longestText:
		return fmt.Errorf("the text has %d bytes: send at most %d, and put the rest in a file", len(call.Text), longestText)
	case len(call.Model) > contracts.MaxLabel || strings.ContainsFunc(call.Model, unicode.IsControl):
		return errors.New("the model is no model's name: leave it out")
	}
	return nil
}
