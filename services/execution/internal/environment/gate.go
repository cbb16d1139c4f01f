package environment

import (
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/proxy"
)

// gate is the environment, as its proxy sees it.
func (e *Environment) gate() proxy.Gate {
	return proxy.Gate{
		Notice: func(text string) { e.blocked(contracts.WallNetwork, text) },

		Ask: e.askHost,

		Count: e.count, Meter: &e.meter,
	}
}

func (e *Environment) blocked(wall contracts.Wall, detail string) {
	e.Outbox.Put(wire.Item{Blocked: &contracts.SandboxBlocked{Wall: wall, Detail: detail}})
}

// hinting returns a sink for the outbox that follows a command's output with the wall that it has met.
func (e *Environment) hinting() driver.Sink {
	return &hinter{Sink: e.Outbox, explain: e.site.host.Explain, said: map[string]bool{}}
}

type hinter struct {
	driver.Sink
	explain func(output string) contracts.SandboxBlocked

	mu   sync.Mutex
	said map[string]bool
}

func (h *hinter) Put(item wire.Item) {
	const mostHints = 32
	h.Sink.Put(item)
	var hint contracts.SandboxBlocked
	switch {
	case item.ToolEnded != nil:
		hint = h.explain(item.ToolEnded.Output)
	case item.Setup != nil:
		hint = h.explain(item.Setup.Text)
	default:
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if hint.Wall != "" && !h.said[hint.Detail] && len(h.said) < mostHints {
		h.said[hint.Detail] = true
		h.Sink.Put(wire.Item{Blocked: &hint})
	}
}
