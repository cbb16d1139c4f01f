package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/belay-run/belay/contracts"
)

// Meter reports each call of the model once. The zero value is ready for a proxy, and has seen nothing.
type Meter struct {
	mu       sync.Mutex
	count    func(contracts.Usage)
	reported contracts.Usage
	// open are the calls that have yet to be reported.
	open map[*call]bool
	// bypasses is how many connections could carry calls past the meter. bypassed is set if
	// one has ended since the last Settle.
	bypasses int
	bypassed bool
}

// Seen returns the tokens of all calls so far, with what is known of those under way. An agent
// that tells of more has called a model in another way.
func (m *Meter) Seen() contracts.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.reported
	for c := range m.open {
		seen = seen.Plus(c.figures.tokens())
	}
	return seen
}

// Settle comes before the end of a run is reported. It marks the usage as partial if calls may
// have gone past the meter. If the agent is dead, it also counts the calls that were cut off.
func (m *Meter) Settle(dead bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bypassed || m.bypasses > 0 {
		m.report(contracts.Usage{Partial: true})
	}
	m.bypassed = false
	for c := range m.open {
		if dead {
			c.report()
		}
	}
}

func (m *Meter) start(count func(contracts.Usage)) *Meter {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count, m.open = count, map[*call]bool{}
	return m
}

func (m *Meter) report(tokens contracts.Usage) {
	m.reported = m.reported.Plus(tokens)
	if m.count != nil && !tokens.IsZero() {
		m.count(tokens)
	}
}

// bypass notes a connection on which calls cannot be counted, until it has ended.
func (m *Meter) bypass() (ended func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bypasses++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.bypasses, m.bypassed = m.bypasses-1, true
	}
}

// A call is one request to a model. It stands in for the body of the answer.
type call struct {
	io.ReadCloser
	meter  *Meter
	events splitter
	// These are under the meter's lock. whole is set once the figures are final.
	figures figures
	whole   bool
}

func (m *Meter) begin(billed bool) *call {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &call{meter: m}
	if billed {
		m.open[c] = true
	}
	return c
}

// waive is for a call that cannot have been billed.
func (c *call) waive() {
	c.meter.mu.Lock()
	defer c.meter.mu.Unlock()
	delete(c.meter.open, c)
}

func (c *call) follow(r *http.Response) {
	if r.StatusCode/100 != 2 {
		c.waive()
		return
	}
	c.ReadCloser, r.Body = r.Body, c
}

// Read counts what it has read before it passes that on.
func (c *call) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	ended := errors.Is(err, io.EOF)
	c.events.split(p[:n], ended, func(data []byte, whole bool) {
		told, last := readEvent(data)
		c.meter.mu.Lock()
		defer c.meter.mu.Unlock()
		c.figures = c.figures.merge(told)
		if last || whole {
			c.whole = true
			c.report()
		}
	})
	if err != nil {
		c.end()
	}
	return n, err
}

// end reports the call, unless that has been done.
func (c *call) end() {
	c.meter.mu.Lock()
	defer c.meter.mu.Unlock()
	c.report()
}

func (c *call) report() {
	if !c.meter.open[c] {
		return
	}
	delete(c.meter.open, c)
	tokens := c.figures.tokens()
	tokens.Partial = !c.whole || tokens.Tokens() == 0
	c.meter.report(tokens)
}
