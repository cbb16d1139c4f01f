package projection

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/belay-run/belay/internal/seats"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/console"
	"github.com/belay-run/belay/services/projection/internal/httpapi"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// SignInLinkTTL is how long a link from SignInLink works.
const SignInLinkTTL = access.LinkTTL

// SignInLink returns an address that signs a browser in to the console at origin,
// as the holder of a token. The token cannot be read from it.
func SignInLink(origin, token string) string { return access.Link(origin, token) }

// serveHTTP serves the API and the console, if they are configured, until ctx ends.
func serveHTTP(ctx context.Context, env service.Env, models model.Reader, listening func()) error {
	cfg := env.Config.HTTP
	if cfg == nil {
		listening()
		return nil
	}
	routes, pools := http.NewServeMux(), seats.NewPools()
	routes.Handle("/v1/", httpapi.New(models, env.Bus, pools, env.Log))
	routes.Handle("/", console.New(models, env.Bus, pools, env.Log, cfg.OIDC != nil))
	guarded, err := access.Guard(*cfg, env.Log, routes)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, env)
	if err != nil {
		return err
	}
	server := &http.Server{ //nolint:gosec // Guard sets the time-outs.
		Handler:     guarded,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(env.Log.Handler(), slog.LevelWarn),
	}
	seats.Guard(server)
	// Nothing is worth waiting for: streams resume, and commands can be repeated.
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	env.Log.Info("serving HTTP", "address", listener.Addr().String())
	listening()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

func listen(ctx context.Context, env service.Env) (net.Listener, error) {
	if env.Listener != nil {
		return env.Listener, nil
	}
	cfg := env.Config.HTTP
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: set http.listen to a free address of this machine", err)
	}
	if cfg.TLSCert == "" {
		return listener, nil
	}
	certificate, err := tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("%w: set http.tls_cert and http.tls_key to a certificate and its key, as PEM files", err)
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}), nil
}
