// Package rpc is JSON-RPC over an agent's standard input and output.
//
// It differs from the ACP SDK's connection in what Belay relies on. Everything
// that the agent says, replies included, is handled in the order that it was
// said. A flood slows the agent down instead of closing the connection. A frame
// of any size is survived. And no write ever blocks, whatever the agent does.
package rpc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"
)

// unreadFrames is how far the agent may fall behind with its input.
const unreadFrames = 1024

// Why a connection ends.
var (
	ErrOutputClosed = errors.New("the agent closed its output")
	ErrInputClosed  = errors.New("the agent stopped reading its input")
)

// Handler gets what the agent sends. Its methods are called one at a time.
type Handler interface {
	// Ready blocks while the handler cannot take more.
	Ready()
	// Handle takes a request or a notification.
	Handle(Message)
	// Dropped says that a frame was past MaxFrame or MaxFrameValues.
	Dropped()
}

// Message is a request or, without an ID, a notification.
type Message struct {
	ID     json.RawMessage
	Method string
	Params json.RawMessage
	// Cut is set if long strings or crowded parts of it were shortened.
	Cut bool
}

type envelope struct {
	Version string            `json:"jsonrpc"`
	ID      json.RawMessage   `json:"id,omitempty"`
	Method  string            `json:"method,omitempty"`
	Params  json.RawMessage   `json:"params,omitempty"`
	Result  json.RawMessage   `json:"result,omitempty"`
	Error   *acp.RequestError `json:"error,omitempty"`
}

// Conn is a connection to one agent.
type Conn struct {
	outgoing chan []byte
	fail     func(error)
	drained  chan struct{}

	mu      sync.Mutex
	lastID  int
	waiting map[string]func(json.RawMessage, error)
}

// New returns a connection that calls fail if it can no longer work.
func New(fail func(error)) *Conn {
	return &Conn{
		outgoing: make(chan []byte, unreadFrames), fail: fail, drained: make(chan struct{}),
		waiting: map[string]func(json.RawMessage, error){},
	}
}

// Start reads and writes until the agent's output ends. The caller closes both
// pipes in the end, which is what frees a write that the agent never reads.
func (c *Conn) Start(stdin io.Writer, stdout io.Reader, h Handler) {
	go c.write(stdin)
	go c.read(stdout, h)
}

// Drained is closed when the agent's output has been handled to its end.
func (c *Conn) Drained() <-chan struct{} { return c.drained }

// Notify sends a notification.
func (c *Conn) Notify(method string, params any) {
	c.send(envelope{Method: method, Params: c.encode(params)})
}

// Respond answers one of the agent's requests.
func (c *Conn) Respond(id json.RawMessage, result any) {
	c.send(envelope{ID: id, Result: c.encode(result)})
}

// Refuse answers one of the agent's requests with an error.
func (c *Conn) Refuse(id json.RawMessage, err *acp.RequestError) {
	c.send(envelope{ID: id, Error: err})
}

// Go sends a request. If a reply comes, it is passed to done, in order with
// everything else that the agent says. An error is an *acp.RequestError.
func (c *Conn) Go(method string, params any, done func(result json.RawMessage, err error)) {
	c.mu.Lock()
	c.lastID++
	id := c.encode(c.lastID)
	c.waiting[string(id)] = done
	c.mu.Unlock()
	c.send(envelope{ID: id, Method: method, Params: c.encode(params)})
}

func (c *Conn) encode(v any) json.RawMessage {
	text, err := json.Marshal(v)
	if err != nil {
		c.fail(fmt.Errorf("encode a message for the agent: %w", err))
	}
	return text
}

func (c *Conn) send(e envelope) {
	e.Version = "2.0"
	select {
	case c.outgoing <- append(c.encode(e), '\n'):
	default:
		c.fail(ErrInputClosed)
	}
}

func (c *Conn) write(stdin io.Writer) {
	for {
		select {
		case line := <-c.outgoing:
			if _, err := stdin.Write(line); err != nil {
				c.fail(ErrInputClosed)
				return
			}
		case <-c.drained:
			return
		}
	}
}

func (c *Conn) read(stdout io.Reader, h Handler) {
	defer c.fail(ErrOutputClosed)
	defer close(c.drained)
	r := bufio.NewReaderSize(stdout, 32<<10)
	for {
		h.Ready()
		switch f, err := readFrame(r); {
		case err != nil:
			return
		case f.dropped:
			h.Dropped()
		default:
			c.receive(f, h)
		}
	}
}

// receive passes over what is no message: agents and their wrappers print
// banners, sometimes without ending the line.
func (c *Conn) receive(f frame, h Handler) {
	start := bytes.IndexByte(f.text, '{')
	var e envelope
	if start < 0 || json.Unmarshal(f.text[start:], &e) != nil || e.Version == "" {
		return
	}
	if e.Method != "" {
		if string(e.ID) == "null" {
			e.ID = nil
		}
		h.Handle(Message{ID: e.ID, Method: e.Method, Params: e.Params, Cut: f.cut})
		return
	}
	c.mu.Lock()
	done := c.waiting[string(e.ID)]
	delete(c.waiting, string(e.ID))
	c.mu.Unlock()
	switch {
	case done == nil:
	case e.Error != nil:
		done(nil, e.Error)
	default:
		done(e.Result, nil)
	}
}

const (
	// MaxString is the size from which a string in a frame is cut.
	MaxString = 8 << 20
	// MaxFrame is the size from which a frame is dropped, cuts and all.
	MaxFrame = 32 << 20
	// MaxValues is the number of values from which a part of a frame is cut, such as a
	// call's input. Once decoded, a tiny value takes fifty times its size.
	MaxValues = 100_000
	// MaxFrameValues is the number of values from which a frame is dropped.
	MaxFrameValues = 5 * MaxValues
	// partDepth is where such parts begin, as params.update.rawInput does.
	partDepth = 4
	// CutMark ends a string that was cut.
	CutMark = "… [cut by Belay]"
)

// frame is one line of the agent's output.
type frame struct {
	text []byte
	// cut is set if strings or parts were shortened, and dropped if that was not enough.
	cut, dropped bool
}

// readFrame reads a line of any length in bounded memory. It shortens long strings
// and crowded parts as they pass, so that a huge output still arrives as valid JSON,
// with the id and the status that follow it.
func readFrame(r *bufio.Reader) (frame, error) {
	var c cutter
	for {
		chunk, err := r.ReadSlice('\n')
		if err == nil && c.text == nil && !c.dropped && len(chunk) < MaxValues {
			return frame{text: bytes.Clone(chunk)}, nil // Nothing in it can be too long.
		}
		c.write(chunk)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF) && len(c.text) > 0:
			return c.frame, nil
		default:
			return c.frame, err
		}
	}
}

// cutter follows just enough of JSON to know where a string or a part may be cut.
type cutter struct {
	frame
	inString bool
	length   int
	skipping bool
	// escape counts the bytes left of an escape sequence, or is -1 after its backslash.
	escape int

	depth, values, partValues int
	// omitting is the depth of the brackets that are still to be closed in a part that was cut, or 0.
	omitting int
}

func (c *cutter) write(chunk []byte) {
	for _, b := range chunk {
		if c.dropped {
			return
		}
		keep := c.omitting == 0
		if c.inString {
			c.stringByte(b)
		} else {
			keep = c.structureByte(b)
		}
		if keep && !c.skipping {
			c.text = append(c.text, b)
		}
		if len(c.text) > MaxFrame || c.values > MaxFrameValues {
			c.text, c.dropped = nil, true
		}
	}
}

// structureByte cuts a part at a comma, and keeps only the brackets that close it.
func (c *cutter) structureByte(b byte) (keep bool) {
	switch b {
	case '"':
		c.inString, c.length = true, 0
	case '[', '{':
		c.depth++
		if c.depth == partDepth {
			c.partValues = 0
		}
		c.count()
	case ',':
		c.count()
		if c.omitting == 0 && c.depth >= partDepth && c.partValues > MaxValues {
			c.omitting, c.cut = c.depth, true
		}
	case ']', '}':
		c.depth--
		if c.depth < c.omitting {
			c.omitting--
			if c.omitting < partDepth {
				c.omitting = 0
			}
			return true
		}
	}
	return c.omitting == 0
}

func (c *cutter) count() {
	if c.omitting == 0 {
		c.values, c.partValues = c.values+1, c.partValues+1
	}
}

func (c *cutter) stringByte(b byte) {
	c.length++
	if c.length > MaxString && c.omitting == 0 && !c.skipping && c.escape == 0 && b != '"' && utf8.RuneStart(b) {
		c.text, c.skipping, c.cut = append(c.text, CutMark...), true, true
	}
	switch {
	case c.escape < 0 && b == 'u':
		c.escape = 4
	case c.escape < 0:
		c.escape = 0
	case c.escape > 0:
		c.escape--
	case b == '\\':
		c.escape = -1
	case b == '"':
		c.inString, c.skipping = false, false
	}
}
