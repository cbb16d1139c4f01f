// Package proxy is an environment's only way out of its sandbox.
package proxy

import (
	"context"
	"net"
	"net/http"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
)

// Models is what a proxy must know of its agent's providers.
type Models struct{}

// Gate is the environment, as its proxy sees it.
type Gate struct {
	// Ask waits for the word on a host that is not open, or until ctx ends. An error says why it is closed.
	Ask func(ctx context.Context, host hosts.Host) error
	// Notice tells the people who follow the thread.
	Notice func(text string)
	// Count is given the tokens of each call of the model.
	Count func(contracts.Usage)
	// Git serves the paths under /git/ of the proxy's own address.
	Git http.Handler
}

// Config describes one environment's proxy.
type Config struct {
	Gate
	Models Models
	// Open are the hosts that need no question.
	Open []hosts.Pattern
	// Environ is the node's, which may name a proxy of the company's.
	Environ []string
}

// Proxy serves one environment.
type Proxy struct{}

// New returns a proxy that serves until ctx ends.
func New(context.Context, Config) *Proxy { return new(Proxy) }

// Serve answers the connections of one of the environment's trees, until the listener is closed.
func (*Proxy) Serve(net.Listener) {}
