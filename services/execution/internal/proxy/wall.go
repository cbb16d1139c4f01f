package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
)

// mostNotices is how many refusals people are told of. A scan must not fill the thread.
const mostNotices = 64

// wall decides which hosts and addresses may be reached.
type wall struct {
	gate Gate
	// open need no question. Of those, named may be private too.
	open, named, quiet []hosts.Pattern
	// interfaces returns the node's own addresses.
	interfaces func() ([]net.Addr, error)

	mu   sync.Mutex
	told map[string]bool
}

func newWall(c Config) *wall {
	open := slices.Concat(c.Open, c.Models.Uncounted, c.Models.Logins)
	for _, route := range c.Models.Routes {
		open = append(open, hosts.Pattern{Host: route.host()})
	}
	return &wall{
		gate: c.Gate, open: open, quiet: c.Models.Quiet, interfaces: net.InterfaceAddrs, told: map[string]bool{},
		named: slices.DeleteFunc(slices.Clone(open), func(p hosts.Pattern) bool { return p.Name == "" }),
	}
}

func among(patterns []hosts.Pattern, host hosts.Host) bool {
	return slices.ContainsFunc(patterns, func(p hosts.Pattern) bool { return p.Matches(host) })
}

// A refusal says what the wall has stopped, why, and what would open it.
type refusal struct {
	what, why, remedy string
	// quiet keeps it from people.
	quiet bool
}

func (r *refusal) Error() string {
	return fmt.Sprintf("Belay's network wall refused %s: %s. %s.", r.what, strings.TrimSuffix(r.why, "."), r.remedy)
}

func refuseHost(host hosts.Host, why string) *refusal {
	return &refusal{what: host.String(), why: why, remedy: "To open it, add it to sandbox.hosts"}
}

// admit judges a host by its name alone: a lookup would carry that name out of the sandbox.
func (w *wall) admit(ctx context.Context, host hosts.Host) error {
	address, err := netip.ParseAddr(host.Name)
	if strings.HasSuffix("."+host.Name, ".localhost") {
		address, err = netip.IPv6Loopback(), nil
	}
	if err == nil {
		if _, err := w.sift(host, []netip.Addr{address}); err != nil {
			return err
		}
	}
	switch {
	case among(w.open, host):
		return nil
	case among(w.quiet, host):
		refused := refuseHost(host, "the agent works without it")
		refused.quiet = true
		return refused
	case w.gate.Ask == nil:
		return refuseHost(host, "it is not open, and no one can be asked")
	}
	if err := w.gate.Ask(ctx, host); err != nil {
		return refuseHost(host, err.Error())
	}
	return nil
}

// sift returns those of a host's addresses that may be dialled, or a refusal if there is none.
func (w *wall) sift(host hosts.Host, addresses []netip.Addr) ([]netip.Addr, error) {
	if among(w.named, host) {
		return addresses, nil
	}
	own, err := w.interfaces()
	if err != nil {
		return nil, fmt.Errorf("list the node's own addresses: %w", err)
	}
	public := slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool {
		a = innermost(a)
		return isPrivate(a) || slices.ContainsFunc(own, func(mine net.Addr) bool {
			network, ok := mine.(*net.IPNet)
			return ok && network.IP.Equal(a.AsSlice())
		})
	})
	if len(public) > 0 {
		return public, nil
	}
	refused := refuseHost(host, "its address is private, or the node's own")
	if slices.ContainsFunc(addresses, netip.Addr.IsLoopback) {
		refused.why = "it is the node's own loopback"
		refused.remedy = "To open it, add its port to sandbox.ports and connect with no proxy, or add it to sandbox.hosts"
	}
	return nil, refused
}

var (
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
	// internal are the ranges that lead to no public host, and that netip has no word for.
	internal = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),    // Carrier-grade NAT, and VPNs.
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's services for a virtual machine.
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("::/64"),          // The old ways to write an IPv4 address.
		netip.MustParsePrefix("64:ff9b:1::/48"), // A site's own NAT64.
		netip.MustParsePrefix("2001::/32"),      // Teredo.
		netip.MustParsePrefix("fec0::/10"),
	}
)

// innermost returns the IPv4 address that an IPv6 one stands for, or else the same.
func innermost(a netip.Addr) netip.Addr {
	a = a.WithZone("").Unmap()
	switch bytes := a.As16(); {
	case nat64.Contains(a):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case sixToFour.Contains(a):
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return a
}

func isPrivate(a netip.Addr) bool {
	return !a.IsGlobalUnicast() || a.IsPrivate() ||
		slices.ContainsFunc(internal, func(p netip.Prefix) bool { return p.Contains(a) })
}

// refuse answers with status 403, and tells people the first time.
func (w *wall) refuse(to http.ResponseWriter, r *refusal) {
	text := contracts.Abridge(r.Error(), 1000)
	if !r.quiet && w.gate.Notice != nil && w.isNews(r.what) {
		w.gate.Notice(text)
	}
	answer(to, http.StatusForbidden, text)
}

func (w *wall) isNews(what string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.told[what] || len(w.told) >= mostNotices {
		return false
	}
	w.told[what] = true
	return true
}

// answer puts text in the status line too, as many clients show no more of a tunnel that has failed.
func answer(w http.ResponseWriter, status int, text string) {
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	line := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return ' '
		}
		return r
	}, text)
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = fmt.Fprintf(client, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s\n", status, line, len(text)+1, text)
	// A close with the request's body unread would reset the connection, and lose the answer.
	_ = closeWrite(client)
	_, _ = io.Copy(io.Discard, client)
}
