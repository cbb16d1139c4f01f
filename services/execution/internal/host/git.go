package host

import (
	"context"
	"net/http"
	"path/filepath"

	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// RelayMaker returns the relay for a sandbox, of which the host has said what it knows.
type RelayMaker func(origin.Guest) (*origin.Relay, error)

// RelayGit gives a host that has no agent a proxy that leads nowhere else.
func (l *Local) RelayGit(ctx context.Context, makeRelay RelayMaker) error {
	if l.proxy == nil {
		if err := l.choosePort(ctx); err != nil || l.port == 0 {
			return err
		}
		if err := l.folder.Make(); err != nil {
			return err
		}
		l.startProxy(ctx, proxy.Config{})
	}
	guest := origin.Guest{
		Proxy: l.proxyURL(), Settings: l.gitSettings(), Closed: l.machine.config.Sandbox.Write,
		Walled: l.machine.method == sandbox.Namespaces,
		Own:    append([]string{l.home(), "/tmp", "/var/tmp"}, l.machine.config.Sandbox.Write...),
	}
	relay, err := makeRelay(guest)
	if err == nil {
		l.relay.Store(relay)
	}
	return err
}

func (l *Local) gitSettings() string { return filepath.Join(l.folder.Path, "git") }

// serveGit stands for the relay, which is made after the proxy.
func (l *Local) serveGit(w http.ResponseWriter, r *http.Request) {
	if relay := l.relay.Load(); relay != nil {
		relay.ServeHTTP(w, r)
	} else {
		http.NotFound(w, r)
	}
}

// steerGit leads a tree's git to the relay.
func (l *Local) steerGit(spec *Spec) {
	if relay := l.relay.Load(); relay != nil {
		spec.Env, spec.Read = append(spec.Env, relay.Variable()), append(spec.Read, l.gitSettings())
	}
}

// RefreshGit copies the user's settings again if they have changed.
func (l *Local) RefreshGit(ctx context.Context) error {
	if l.machine.method == "" {
		return nil
	}
	return l.folder.FurnishGit(ctx, l.furniture.Git)
}
