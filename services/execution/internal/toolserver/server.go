// Package toolserver gives each environment an MCP server with ask_person, the
// tools for delegation, and its thread's own tools.
//
// Every ACP agent can start an MCP server as a child process. That child is a
// bridge ([Main]) to a loopback port of the node. It presents a token that was
// made for its environment alone, and that says whose tools it gets. Codex's hook
// comes the same way, to ask about a call.
package toolserver

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// Server serves all of a node's environments.
type Server struct {
	listener net.Listener
	program  string
	conns    sync.WaitGroup
	// sessions has a session for each token.
	sessions sync.Map
}

type session struct {
	ctx   context.Context
	tools *mcp.Server
	ask   func(context.Context, contracts.Ask) wire.Outcome
}

// Listen starts a server. Close it once every context given to Open has ended.
func Listen(ctx context.Context) (*Server, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for the agents' MCP connections: %w", err)
	}
	s := &Server{listener: listener, program: program}
	s.conns.Go(s.accept)
	return s, nil
}

// Port is the server's, on the node's loopback.
func (s *Server) Port() int { return s.listener.Addr().(*net.TCPAddr).Port }

// Close stops the server.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.conns.Wait()
}

// Open offers the tools until ctx ends, and says how an agent reaches them.
func (s *Server) Open(ctx context.Context, tools []contracts.Tool, backend Backend) (agents.ToolServer, error) {
	// Not every agent shows its model a server's instructions, but all show a tool's description.
	ask := askPerson
	ask.Description = strings.TrimSpace(ask.Description + "\n\n" + backend.Briefing)
	tools = slices.Concat([]contracts.Tool{ask}, taskTools(backend.Agents), tools)
	server, err := newServer(tools, backend)
	if err != nil {
		return agents.ToolServer{}, err
	}
	token := rand.Text()
	s.sessions.Store(token, session{ctx, server, backend.Ask})
	context.AfterFunc(ctx, func() { s.sessions.Delete(token) })
	reach := agents.ToolServer{
		Name: name, Command: s.program, Args: []string{bridgeArgument, s.listener.Addr().String()},
		SecretName: tokenVariable, Secret: token, HookArgs: []string{hookArgument, s.listener.Addr().String()},
	}
	for _, tool := range tools {
		reach.Tools = append(reach.Tools, tool.Name)
	}
	return reach, nil
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			<-time.After(100 * time.Millisecond) // Out of descriptors, for now.
			continue
		}
		s.conns.Go(func() { s.serve(conn) })
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	token := make([]byte, len(rand.Text()))
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.ReadFull(conn, token); err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})

	if found, known := s.sessions.Load(string(token)); known {
		session := found.(session)
		defer context.AfterFunc(session.ctx, func() { _ = conn.Close() })()
		from := bufio.NewReader(conn)
		if first, _ := from.ReadByte(); first == hookMark {
			session.serveHook(from, conn)
			return
		}
		_ = from.UnreadByte() // It fails only if the connection has ended.
		// How the agent's side ended is of no interest.
		_ = session.tools.Run(session.ctx, &mcp.IOTransport{Reader: io.NopCloser(from), Writer: conn})
	}
}

const (
	bridgeArgument = "belay-mcp-bridge"
	// The token stays out of the arguments, which every user can read.
	tokenVariable = "BELAY_MCP_TOKEN" //nolint:gosec // It is the variable's name.
)

// Invoked reports whether this process was started as a bridge or a hook.
func Invoked() bool {
	return len(os.Args) == 3 && (os.Args[1] == bridgeArgument || os.Args[1] == hookArgument)
}

// Main is either. A bridge joins standard input and output to the node, until one side ends.
func Main() int {
	if os.Args[1] == hookArgument {
		return hookMain(os.Args[2], os.Getenv(tokenVariable), os.Stdin, os.Stderr)
	}
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", os.Args[2])
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v: a wrapper around the agent must leave it its loopback\n", bridgeArgument, err)
		return 1
	}
	go func() {
		defer conn.Close()
		_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(os.Getenv(tokenVariable)), os.Stdin))
	}()
	_, _ = io.Copy(os.Stdout, conn)
	return 0
}

const name = "belay"

// Backend does what an environment's tools are called for. Its functions give up
// when their context ends.
type Backend struct {
	// Ask raises a request, and waits for its outcome.
	Ask func(context.Context, contracts.Ask) wire.Outcome
	// Task asks dispatch about tasks, and waits for them no longer than it is told.
	Task func(context.Context, wire.TaskCall, time.Duration) ([]contracts.Task, error)
	// Reply returns all of a result that IsCut.
	Reply func(context.Context, contracts.Task) (string, error)
	// Agents are those that can take a task.
	Agents []string
	// Briefing is what the model should know of its sandbox.
	Briefing string
}

var askPerson = contracts.Tool{
	Name: contracts.AskPerson,
	Description: "Ask the person that you work for a question, and wait for the answer. " +
		"Use it when you need a decision or a fact that you cannot find out yourself.",
	InputSchema: `{"type":"object","required":["question"],"properties":{` +
		`"question":{"type":"string","minLength":1,"description":"The question, with what is needed to answer it."},` +
		`"choices":{"type":"array","items":{"type":"string"},` +
		`"description":"If given, the answer is exactly one of these."}}}`,
}

func newServer(tools []contracts.Tool, backend Backend) (server *mcp.Server, err error) {
	defer func() {
		// The SDK panics at a schema that it dislikes, and these come from users.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a tool of the thread cannot be offered: %v", cause)
		}
	}()
	server = mcp.NewServer(&mcp.Implementation{Name: name, Version: "1"}, nil)
	tasks := &delegation{Backend: backend}
	for _, tool := range tools {
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description,
			InputSchema: json.RawMessage(cmp.Or(tool.InputSchema, `{"type":"object"}`)),
			// Claude would otherwise hide the tool until the model searches for it.
			Meta: mcp.Meta{"anthropic/alwaysLoad": true},
		}, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			request, err := requestFor(tool, call.Params.Arguments)
			if err != nil {
				return result(fmt.Sprintf("The arguments do not fit %s: %v", tool.Name, err), true), nil
			}
			if verb := wire.TaskVerb(tool.Name); slices.Contains(wire.TaskVerbs, verb) {
				return tasks.call(ctx, verb, request.Input), nil
			}
			return resultOf(backend.Ask(ctx, request)), nil
		})
	}
	return server, nil
}

func requestFor(tool contracts.Tool, arguments json.RawMessage) (contracts.Ask, error) {
	input, err := contracts.ParseValue(arguments)
	if err != nil && len(arguments) > 0 {
		return contracts.Ask{}, err
	}
	input = cmp.Or(input, "{}")
	if err := input.Check(tool.InputSchema); err != nil {
		return contracts.Ask{}, err
	}
	ask := contracts.Ask{Kind: contracts.KindTool, Schema: tool.OutputSchema}
	ask.Action = contracts.Action{Title: tool.Name, Tool: tool.Name, Input: input}
	if tool.Name != contracts.AskPerson {
		return ask, nil
	}

	var question struct {
		Question string
		Choices  []string
	}
	err = input.Decode(&question)
	schema := map[string]any{"type": "string"}
	if len(question.Choices) > 0 {
		schema["enum"] = question.Choices
	}
	ask.Kind, ask.Title = contracts.KindQuestion, question.Question
	ask.Schema, _ = contracts.ValueOf(schema) // It is two levels of strings.
	return ask, errors.Join(err, contracts.CheckSchema(ask.Schema))
}

func resultOf(o wire.Outcome) *mcp.CallToolResult {
	switch o.Result {
	case contracts.RequestAnswered:
		text := string(o.Value)
		_ = o.Value.Decode(&text) // A string goes without its quotes, and anything else as JSON.
		return result(text, false)
	case contracts.RequestDenied:
		return result(strings.TrimSpace("The request was declined. "+o.Reason), true)
	case contracts.RequestExpired:
		return result("No one answered in time.", true)
	default:
		return result("There is no answer yet, and this turn is being ended. "+
			"If one comes, a later message will tell you.", true)
	}
}

func result(text string, failed bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: failed}
}

const (
	defaultWait = 10 * time.Minute
	// longestText keeps a task's message well within a report.
	longestText = 128 << 10
)

// taskTools describes delegation to a model. Agents are those that the node can start.
func taskTools(agents []string) []contracts.Tool {
	type fields = map[string]any
	field := func(kind, about string) fields { return fields{"type": kind, "description": about} }
	tool := func(verb wire.TaskVerb, description string, properties fields, required ...string) contracts.Tool {
		object := fields{"type": "object", "properties": properties, "required": append([]string{}, required...)}
		schema, _ := contracts.ValueOf(object) // It is only strings and a number.
		return contracts.Tool{Name: string(verb), Description: description, InputSchema: schema}
	}
	one := field("string", "The task's id, such as c1.")
	all := field("string", "The task's id, such as c1. Leave it out for all that are at work or have a new result.")
	page := field("integer", "Read the task's whole result, a page at a time, from 1. "+
		"A result that begins with "+cutMark+" is only its end.")
	page["minimum"] = 1
	timeout := field("number", "Return after this long even if they go on. The default is 600.")
	start := fields{
		"agent": field("string", "One of: "+strings.Join(agents, ", ")+
			". The agent named shell runs the prompt as a shell command."),
		"prompt": field("string", "All that it needs to know, and what to report."),
		"title":  field("string", "A few words for people."),
		"model":  field("string", "A model other than the agent's usual one."),
		"checkout": field("boolean", "Let it work in a copy of your files as they are now, without the ignored ones. "+
			"Its result then has a diff, and the name of a file with all of it for git apply."),
	}
	return []contracts.Tool{
		tool(wire.StartTask, "Give a task to another agent. It works beside you in your workspace, "+
			"unless it gets a checkout, and knows only what you tell it. This returns at once. "+
			"Wait for the task, or end your turn: a message will wake you with its result.", start, "agent", "prompt"),
		tool(wire.CheckTask, "See how tasks stand, with the results of those that have ended.",
			fields{"task": all, "page": page}),
		tool(wire.WaitTask, "Wait until tasks have ended, and get their results.",
			fields{"task": all, "timeout_seconds": timeout}),
		tool(wire.MessageTask, "Send a task a further message. It reads it after its current turn. "+
			"Its result is its reply to the last message.",
			fields{"task": one, "message": field("string", "The message.")}, "task", "message"),
		tool(wire.StopTask, "Stop a task and all that it started. This returns when their processes are dead.",
			fields{"task": one}, "task"),
	}
}

// delegation serves one environment's task tools.
type delegation struct {
	Backend
	// open is the result that is being read. Any other call closes it, as that may bring a newer one.
	open atomic.Pointer[pagedResult]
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
		Title: contracts.Abridge(args.Title, contracts.MaxLabel), Text: cmp.Or(args.Prompt, args.Message),
		Checkout: args.Checkout && verb == wire.StartTask,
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
	open := paginate(tasks[0], reply)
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

// answerRoom is the weight that every agent passes to its model uncut, with room for what
// it wraps around it. Codex cuts a tool's output at 10,000 tokens, or with some models
// at 10,000 bytes. The others allow at least 25,000 characters and 1,000 lines.
const answerRoom = 8000

// cutMark begins a result whose own beginning is left out, by dispatch or here.
const cutMark = "…"

// weightOf counts a character as in a JSON string, which is how Codex measures it.
func weightOf(r rune) int {
	switch {
	case r == '\n':
		return 10 // That makes 800 lines at most.
	case r < ' ':
		return len(`\u0000`)
	case r == '"', r == '\\':
		return 2
	}
	return utf8.RuneLen(r)
}

// fitting returns how many bytes at the start of text are within answerRoom.
func fitting(text string) int {
	weight := 0
	for i, r := range text {
		weight += weightOf(r)
		if weight > answerRoom {
			return i
		}
	}
	return len(text)
}

// answer is what the task tools say.
type answer struct {
	Tasks []contracts.Task `json:"tasks"`
	// Unlisted are the ids of those for which there is no room.
	Unlisted string `json:"unlisted,omitempty"`
	Note     string `json:"note,omitempty"`
}

// describe says as much of the tasks as fits, and how to get the rest.
func describe(tasks []contracts.Task) string {
	const leastShare = 128
	for share, listed := answerRoom, len(tasks); ; {
		text, _ := json.Marshal(abridge(tasks, listed, share)) // It is only strings.
		switch {
		case fitting(string(text)) == len(text), listed == 0:
			return string(text)
		case share > leastShare:
			share -= share / 8
		default:
			listed -= 1 + listed/8
		}
	}
}

// abridge gives each text of the first tasks a share of bytes.
func abridge(tasks []contracts.Task, listed, share int) answer {
	a := answer{Tasks: append([]contracts.Task{}, tasks[:listed]...)}
	for i := range a.Tasks {
		task := &a.Tasks[i]
		if len(task.Result) > share {
			task.Result = cutMark + strings.ToValidUTF8(task.Result[len(task.Result)-share:], "")
		}
		task.Error = contracts.Abridge(task.Error, share)
		if diff := task.Diff; diff != nil && len(diff.Text) > share {
			task.Diff = &contracts.Patch{Text: contracts.Abridge(diff.Text, share), Cut: true, File: diff.File}
		}
	}
	hasCut := func(t contracts.Task) bool { return IsCut(t) || strings.HasSuffix(t.Error, cutMark) }
	if slices.ContainsFunc(a.Tasks, hasCut) {
		a.Note = "A text with " + cutMark + " is cut. To read all of it, call check_task with its task and page 1. "
	}
	for _, task := range tasks[listed:] {
		a.Unlisted += task.Task + " "
	}
	if a.Unlisted != "" {
		a.Note += "There was no room for the unlisted tasks: call check_task for each."
	}
	a.Unlisted, a.Note = strings.TrimSpace(a.Unlisted), strings.TrimSpace(a.Note)
	return a
}

// IsCut reports whether a task's Result is only the end of its reply.
func IsCut(task contracts.Task) bool { return strings.HasPrefix(task.Result, cutMark) }

// A pagedResult is one task's whole result, in pages.
type pagedResult struct {
	task  string
	pages []string
}

func paginate(task contracts.Task, reply string) *pagedResult {
	if task.Error != "" {
		reply += "\n\nIts error: " + task.Error
	}
	b := &pagedResult{task: task.Task}
	for rest := reply; rest != "" || b.pages == nil; {
		end := fitting(rest)
		if line := strings.LastIndexByte(rest[:end], '\n'); end < len(rest) && line > end/2 {
			end = line + 1
		}
		b.pages, rest = append(b.pages, rest[:end]), rest[end:]
	}
	return b
}

func (b *pagedResult) page(n int) (string, error) {
	if n > len(b.pages) {
		return "", fmt.Errorf("the result of %s has no page %d: choose one from 1 to %d", b.task, n, len(b.pages))
	}
	return fmt.Sprintf("The result of %s, page %d of %d:\n%s", b.task, n, len(b.pages), b.pages[n-1]), nil
}
