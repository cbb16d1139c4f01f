package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// URL is where a projection replica serves HTTP. It stays the same across restarts.
func (s *Service) URL() string {
	s.tb.Helper()
	require.NotEmpty(s.tb, s.listen, "only projection serves HTTP, and only with Options.HTTP")
	return "http://" + s.listen
}

// Token returns the token of that name. Those named viewer, sender, approver and admin
// have that role in the default project. The stranger is an admin of project other alone.
func (d *Deployment) Token(name string) string {
	return name + "-" + strings.TrimPrefix(d.mark, MarkVariable+"=")
}

// addHTTP completes the http section of a replica's configuration.
func (d *Deployment) addHTTP(file map[string]any, listen string) {
	http := section(file, "http")
	tokens, _ := http["tokens"].([]any)
	add := func(name, role, project string) {
		tokens = append(tokens, config.Token{Name: name, Token: d.Token(name), Rights: config.Rights{Role: role, Projects: []string{project}}})
	}
	for _, role := range config.Roles {
		add(role, role, contracts.DefaultProject)
	}
	add("stranger", "admin", "other")
	http["listen"], http["tokens"] = listen, tokens
}

// Ports come from below the range that the kernel hands out, so that no outgoing
// connection takes one while its replica is down.
const firstPort, portCount = 12000, 20000

var (
	portOffset = rand.Int64N(portCount) //nolint:gosec // It only keeps test processes apart.
	portsTried atomic.Int64
)

func freeAddress(tb testing.TB) string {
	tb.Helper()
	for tries := 1; ; tries++ {
		address := fmt.Sprint("127.0.0.1:", firstPort+(portOffset+portsTried.Add(1))%portCount)
		listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", address)
		if err == nil {
			require.NoError(tb, listener.Close())
			return address
		}
		require.Less(tb, tries, 100, "no port is free: %v", err)
	}
}
