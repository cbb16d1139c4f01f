package access

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/belay-run/belay/internal/config"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; " +
	"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

type guard struct {
	cfg    config.HTTP
	tokens tokens
	// provider is nil without OpenID Connect.
	provider *provider
	origins  *http.CrossOriginProtection
	routes   *http.ServeMux
	log      *slog.Logger
}

// Guard serves /auth/, and lets other requests through to next with their
// [Principal]. Only the sign-in page and the static files need none.
func Guard(cfg config.HTTP, log *slog.Logger, next http.Handler) (_ http.Handler, err error) {
	if len(cfg.Tokens) == 0 && cfg.OIDC == nil {
		return nil, errors.New("the http section admits nobody: add `tokens` or `oidc` to it")
	}
	g := &guard{cfg: cfg, origins: http.NewCrossOriginProtection(), routes: http.NewServeMux(), log: log}
	if g.tokens, err = newTokens(cfg.Tokens); err != nil {
		return nil, err
	}
	if cfg.URL != "" { // A proxy may have replaced Host.
		if err := g.origins.AddTrustedOrigin(cfg.URL); err != nil {
			return nil, fmt.Errorf("http.url: %w", err)
		}
	}
	if cfg.OIDC != nil {
		if g.provider, err = newProvider(*cfg.OIDC); err != nil {
			return nil, err
		}
		g.routes.HandleFunc("GET /auth/oidc", g.startFlow)
		g.routes.HandleFunc("GET "+callbackPath, g.finishFlow)
	}
	g.routes.HandleFunc("GET /auth/link", g.signInByLink)
	g.routes.HandleFunc("POST /auth/token", g.signInByToken)
	g.routes.HandleFunc("POST /auth/signout", g.signOut)
	g.routes.Handle("GET /signin", next)
	g.routes.Handle("GET /static/", next)
	g.routes.Handle("/", g.admit(next))
	return g, nil
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	if !strings.HasPrefix(r.URL.Path, "/static/") {
		header.Set("Cache-Control", "no-store")
	}
	switch {
	case g.origin(r) == "":
		refuse(w, http.StatusMisdirectedRequest, "wrong_host", "Belay is not served under this host name: use the address in http.url, or set that to this one")
	case g.origins.Check(r) != nil:
		refuse(w, http.StatusForbidden, "cross_origin", "a page of another site sent this request: send it from the console, or from a program")
	default:
		g.routes.ServeHTTP(w, r)
	}
}

// origin returns the address under which the request was made, or nothing if that
// is not ours: anyone can point a name of their own at this server.
func (g *guard) origin(r *http.Request) string {
	host := strings.ToLower(r.Host)
	switch g.cfg.URL {
	case "https://" + strings.TrimSuffix(host, ":443"), "http://" + strings.TrimSuffix(host, ":80"):
		return g.cfg.URL
	}
	switch {
	case !g.cfg.OnLoopback() || !config.IsLoopback((&url.URL{Host: host}).Hostname()):
		return ""
	case r.Header.Get("X-Forwarded-Proto") == "https" && g.cfg.URL != "": // A proxy has replaced Host.
		return g.cfg.URL
	case r.TLS != nil:
		return "https://" + host
	}
	return "http://" + host
}

func (g *guard) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A wrong token does not fall back on a cookie, which may be someone else's.
		if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			if t, ok := g.tokens.find(strings.TrimSpace(secret)); ok {
				next.ServeHTTP(w, r.WithContext(With(r.Context(), t.Principal)))
			} else {
				challenge(w, "this token is not known: use one from http.tokens in the configuration")
			}
			return
		}
		switch sessions := g.sessions(r); {
		case len(sessions) > 0:
			ctx, cancel := context.WithDeadline(With(r.Context(), sessions[0].Principal), sessions[0].expires)
			defer cancel()
			next.ServeHTTP(w, r.WithContext(ctx))
		case strings.HasPrefix(r.URL.Path+"/", "/v1/"):
			challenge(w, "nobody is signed in: send the header `Authorization: Bearer TOKEN`, or sign in to the console")
		default:
			http.Redirect(w, r, "/signin?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
		}
	})
}

func challenge(w http.ResponseWriter, detail string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="belay"`)
	refuse(w, http.StatusUnauthorized, "unauthenticated", detail)
}

func refuse(w http.ResponseWriter, status int, code, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"title": http.StatusText(status), "status": status, "code": code, "detail": detail})
}
