package environment

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/hosts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
)

// connections are those of an environment that have asked for a host. Dispatch decides how long
// an outcome holds, and lists the outcomes in its orders. So they need no agent and no turn.
type connections struct {
	mu sync.Mutex
	// allowed outlasts dispatch's list, which is bounded, and which a teardown's orders lack.
	allowed map[hosts.Host]bool
	// waiting counts them by host and run.
	waiting map[wire.Connection]int
	// impatient is set while the agent starts, and is closed once that has waited enough.
	impatient <-chan struct{}
}

var errEnding = errors.New("the environment is being torn down")

// askHost waits for the word on a host, or until ctx ends. An error says why the host is closed.
func (e *Environment) askHost(ctx context.Context, host hosts.Host) error {
	c := wire.Connection{Host: host.String(), Fingerprint: wire.HostFingerprint(host.String())}
	if orders := e.link.Orders(); orders.Claimed {
		c.Run = orders.Run
	}
	cs := &e.connections
	cs.mu.Lock()
	allowed, impatient := cs.allowed[host], cs.impatient
	if cs.waiting == nil {
		cs.allowed, cs.waiting = map[hosts.Host]bool{}, map[wire.Connection]int{}
	}
	if !allowed {
		cs.waiting[c]++
	}
	cs.mu.Unlock()
	if allowed {
		return nil
	}

	abandoned, err := e.awaitHost(ctx, c, impatient)

	cs.mu.Lock()
	defer cs.mu.Unlock()
	if err == nil {
		cs.allowed[host] = true
	}
	cs.waiting[c]--
	if cs.waiting[c] == 0 {
		delete(cs.waiting, c)
		// A connection also ends when the shim kills its process, and that has not given up.
		if abandoned && c.Run != "" && !e.Lapsed() {
			c.GaveUp = true
			e.Outbox.Put(wire.Item{Connection: &c})
		}
	}
	return err
}

// awaitHost tells dispatch of a connection until the orders show it, and waits for its outcome.
// Abandoned is set if the wait has ended without one.
func (e *Environment) awaitHost(
	ctx context.Context, c wire.Connection, impatient <-chan struct{},
) (abandoned bool, _ error) {
	if e.ending(e.link.Orders()) {
		return false, errEnding
	}
	request := "the request for it"
	for {
		var known *wire.HostState
		orders, next := e.link.Watch()
		if orders.Hosts != nil {
			known = orders.Hosts.Find(c.Fingerprint)
		}
		if known != nil {
			request = "request " + known.Request
		}
		switch {
		// An error would reach the agent ahead of the cancel, and it could take that for a reason to go on.
		case e.ending(orders):
			next = nil
		case orders.Hosts == nil:
			return false, errors.New("dispatch is of an earlier release, and cannot ask about hosts: upgrade it")
		case known != nil && known.Result != "":
			return false, closedBy(*known)
		case known == nil && orders.Hosts.Refusal != "":
			return false, fmt.Errorf("no one was asked about it, as %s", orders.Hosts.Refusal)
		case known == nil && !orders.Hosts.Crowded, known != nil && !known.Awaited && orders.Claimed && orders.Run == c.Run:
			next = e.Outbox.Flush(wire.Item{Connection: &c})
		case known == nil:
			request = ""
		}
		select {
		case <-next:
			continue
		case <-e.disposed:
			return false, errEnding
		case <-ctx.Done():
		case <-impatient:
		}
		if request == "" {
			return true, errors.New("no one was asked about it, as too many requests for hosts wait to be screened")
		}
		return true, fmt.Errorf("%s has no answer yet, and stays open: try again once a person has allowed it", request)
	}
}

func (e *Environment) ending(orders wire.Orders) bool {
	select {
	case <-e.interrupted:
		return true
	default:
		return lifecycle.Dismisses(orders, e.site.Node, e.epoch)
	}
}

// closedBy returns nil for a host that is allowed.
func closedBy(s wire.HostState) error {
	switch {
	case s.Result == contracts.RequestAllowed:
		return nil
	case s.Result == contracts.RequestExpired:
		return fmt.Errorf("request %s has expired, as no one answered in time", s.Request)
	case s.Reason == "":
		return fmt.Errorf("request %s was %s", s.Request, s.Result)
	}
	return fmt.Errorf("request %s was %s: %s", s.Request, s.Result, s.Reason)
}

// hurryHosts bounds the waits of the connections that begin before started is called. Agents
// call home when they start, and do without an answer better than without an end to the call.
func (e *Environment) hurryHosts() (started func()) {
	const share = 8 // of execution.start_timeout
	impatient := make(chan struct{})
	awake.AfterFunc(e.site.Config.StartTimeout/share, func() { close(impatient) })
	set := func(to <-chan struct{}) {
		e.connections.mu.Lock()
		defer e.connections.mu.Unlock()
		e.connections.impatient = to
	}
	set(impatient)
	return func() { set(nil) }
}
