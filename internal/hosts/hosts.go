// Package hosts reads the names of hosts and the patterns that match them, in one way for the
// proxy, the configuration and the policy.
package hosts

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Host is a place to connect to. Equal hosts are spelled alike.
type Host struct {
	// Name is in lower-case ASCII with no final dot, or is an address.
	Name string
	// Port is 0 for both 80 and 443.
	Port int
}

// String is the form of contracts.Action.Host.
func (h Host) String() string {
	if h.Port == 0 {
		return h.Name
	}
	return net.JoinHostPort(h.Name, strconv.Itoa(h.Port))
}

// domain ends in a label that starts with a letter, as resolvers take 0x7f.1 for an address.
var domain = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}$`)

var toASCII = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// Parse reads a name or an address, which a colon and a port may follow.
func Parse(text string) (h Host, err error) {
	name, port, err := net.SplitHostPort(text)
	if err != nil {
		name, port = text, "443"
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			name = text[1 : len(text)-1]
		}
	}
	if address, err := netip.ParseAddr(name); err == nil && address.Zone() == "" {
		h.Name = address.Unmap().String()
	} else if !strings.ContainsAny(text, "/[") {
		h.Name = domainOf(name)
	}
	if h.Name == "" {
		return Host{}, fmt.Errorf("%.300q is no host: give a name or an address with no scheme or path, "+
			"such as example.com or 10.0.0.5:8080", text)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Host{}, fmt.Errorf("%.300q has no port after its colon: give a number from 1 to 65535", text)
	}
	if number != 80 && number != 443 {
		h.Port = int(number)
	}
	return h, nil
}

// domainOf returns a name as Host has it, or "" if it is none.
func domainOf(name string) string {
	const longest = 253
	ascii, err := toASCII.ToASCII(name)
	ascii = strings.TrimSuffix(ascii, ".")
	if err != nil || !utf8.ValidString(name) || len(ascii) > longest || !domain.MatchString(ascii) {
		return ""
	}
	return ascii
}

// Pattern is a host, `*.` and a name for the hosts below that, or `*` for all. The zero
// Pattern matches none.
type Pattern struct {
	Host
	// Below is set for both kinds of star. The lone one has no Name, and matches every port.
	Below bool
}

// ParsePattern reads one.
func ParsePattern(text string) (p Pattern, err error) {
	if text == "*" {
		return Pattern{Below: true}, nil
	}
	rest, below := strings.CutPrefix(text, "*.")
	p.Host, err = Parse(rest)
	_, noAddress := netip.ParseAddr(p.Name)
	if strings.Contains(rest, "*") || below && noAddress == nil {
		return Pattern{}, fmt.Errorf("%.300q has a star in the wrong place: put one before a name, as in *.example.com", text)
	}
	p.Below = below && err == nil
	return p, err
}

func (p Pattern) String() string {
	if !p.Below {
		return p.Host.String()
	}
	return strings.TrimSuffix("*."+p.Host.String(), ".")
}

// Matches reports whether the pattern stands for the host, at its port.
func (p Pattern) Matches(h Host) bool { return p.MatchesName(h) && (p.Name == "" || p.Port == h.Port) }

// MatchesName is Matches for any port.
func (p Pattern) MatchesName(h Host) bool {
	if p.Below {
		return p.Name == "" || strings.HasSuffix(h.Name, "."+p.Name)
	}
	return h.Name == p.Name
}
