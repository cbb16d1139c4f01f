// Package driver speaks the Agent Client Protocol with one agent process, and
// turns what the agent says into report items.
//
// It decides nothing: it passes on prompts and answers, and evens out the ways in
// which agents differ, so that dispatch sees each call start once and end once.
package driver

import (
	"fmt"
	"io"
	"regexp"
	"sync"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// Sink takes the items, in order.
type Sink interface {
	// Put never blocks.
	Put(wire.Item)
	// Ready blocks while the sink is full.
	Ready()
}

// Agent is one agent process with one session.
type Agent struct {
	conn   *rpc.Conn
	sink   *gate
	launch agents.Launch

	// These are set by Open.
	accepts   acp.PromptCapabilities
	dir       string
	workspace *regexp.Regexp

	changed chan struct{}

	mu sync.Mutex
	// session is empty until it is open.
	session acp.SessionId
	// One of these is set for good when the teardown begins.
	cancelled, abandoned bool
	// subagents are those that are known, by key, and working those that have not ended.
	subagents map[string]*voice
	working   []*voice
	// turn is that of the run in progress. Own is one that the agent has begun by itself,
	// until a run takes it. While there is neither, only subagents are heard.
	turn, own *turn
	waits     map[uint64]*wait
	lastWait  uint64

	activity activity
	gauge    gauge
	offers   offers
}

// Start begins to read the agent's output. It calls fail when the agent can no
// longer be talked to, or will not leave a mode in which it may not ask.
func Start(launch agents.Launch, stdin io.Writer, stdout io.Reader, sink Sink, fail func(error)) *Agent {
	a := &Agent{
		conn: rpc.New(fail), sink: newGate(sink), launch: launch, offers: offers{quit: fail},
		waits: map[uint64]*wait{}, subagents: map[string]*voice{}, changed: make(chan struct{}, 1),
	}
	a.conn.Start(stdin, stdout, handler{a})
	go a.watchQuiet()
	return a
}

// Drained is closed when all of the agent's output is in the sink.
func (a *Agent) Drained() <-chan struct{} { return a.conn.Drained() }

// Changed is signalled when the answer of HasSubagents, HasOwnTurn or HasBackground may have changed.
func (a *Agent) Changed() <-chan struct{} { return a.changed }

func (a *Agent) change() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// Accepts says what a prompt may contain besides text and links.
func (a *Agent) Accepts() acp.PromptCapabilities { return a.accepts }

type handler struct{ *Agent }

func (h handler) Ready() { h.sink.Ready() }

func (h handler) Dropped() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.notice("A message from the agent was larger than %d MiB, or had over %d values, and was cut out.", rpc.MaxFrame>>20, rpc.MaxFrameValues)
}

func (h handler) Handle(m rpc.Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sink.count(len(m.Params))
	if h.turn != nil {
		h.turn.silent = false
	}
	switch {
	case m.Method == claudeMessage:
		h.hearClaude(m.Params)
	case m.Method == pluginMessage:
		h.gauge.observePlugin(h.Agent, m.Params)
	case m.Method == qwenStart, m.Method == qwenEnd:
		h.activity.followQwen(h.Agent, m)
	case m.Method == acp.ClientMethodSessionUpdate:
		h.update(m)
		h.reportAll(false)
		h.steerWithReasons()
	case m.Method == acp.ProtocolMethodCancelRequest:
		h.withdraw(m)
	case m.ID == nil:
	case m.Method == acp.ClientMethodSessionRequestPermission:
		h.askPermission(m)
	case m.Method == acp.ClientMethodElicitationCreate:
		h.elicit(m)
	default:
		h.conn.Refuse(m.ID, acp.NewMethodNotFound(m.Method))
	}
}

func (a *Agent) notice(format string, args ...any) {
	if a.current() != nil {
		a.sink.Put(wire.Item{Notice: &contracts.AgentNotice{Text: fmt.Sprintf(format, args...)}})
	}
}
