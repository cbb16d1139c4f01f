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
	"time"
	"unicode"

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
		refuse(w, http.StatusMisdirectedRequest, "wrong_host",
			"Belay is not served under this host name: use the address in http.url, or set that to this one")
	case g.origins.Check(r) != nil:
		refuse(w, http.StatusForbidden, "cross_origin",
			"a page of another site sent this request: send it from the console, or from a program")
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
	problem := map[string]any{"title": http.StatusText(status), "status": status, "code": code, "detail": detail}
	_ = json.NewEncoder(w).Encode(problem)
}

const (
	sessionCookie = "belay_session"
	maxForm       = 16 << 10
)

type session struct {
	Principal
	cookie  string
	expires time.Time
}

// sessions returns those that hold here, with the one that was begun at this address
// first. Browsers also send the cookies of other ports, which may be replicas.
func (g *guard) sessions(r *http.Request) (all []session) {
	own := g.cookie(r, sessionCookie).Name
	for _, cookie := range r.Cookies() {
		if !strings.HasPrefix(cookie.Name, sessionCookie) {
			continue
		}
		switch s, ok := g.openSession(cookie); {
		case ok && s.cookie == own:
			all = append([]session{s}, all...)
		case ok:
			all = append(all, s)
		}
	}
	return all
}

// openSession takes the rights from the configuration, so that a change reaches
// those who are signed in already.
func (g *guard) openSession(cookie *http.Cookie) (session, bool) {
	if t, holder, ok := g.tokens.open(forSession, cookie.Value); ok {
		return session{holder.Principal, cookie.Name, t.Expires}, true
	}
	if g.provider == nil {
		return session{}, false
	}
	t, ok := g.provider.open(forSession, cookie.Value)
	person := g.provider.principal(t)
	return session{person, cookie.Name, t.Expires}, ok && len(person.Roles) > 0
}

// cookie has the port in its name, because all ports of a host share their cookies.
func (g *guard) cookie(r *http.Request, name string) *http.Cookie {
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		name += "_" + port
	}
	secure := strings.HasPrefix(g.origin(r), "https:")
	//nolint:gosec // Plain HTTP has no secure cookies.
	return &http.Cookie{Name: name, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: secure}
}

func (g *guard) setCookie(w http.ResponseWriter, r *http.Request, name, value string, ttl time.Duration) {
	cookie := g.cookie(r, name) //nolint:gosec // It is secure wherever the scheme allows.
	cookie.Value, cookie.MaxAge = value, int(ttl.Seconds())
	http.SetCookie(w, cookie)
}

func dropCookie(w http.ResponseWriter, name string) {
	http.SetCookie(w, &http.Cookie{Name: name, Path: "/", MaxAge: -1}) //nolint:gosec // It holds nothing.
}

func (g *guard) signIn(w http.ResponseWriter, r *http.Request, s sealer, t ticket, next string) {
	t.Expires = time.Now().Add(g.cfg.SessionTTL)
	g.setCookie(w, r, sessionCookie, s.seal(forSession, t), g.cfg.SessionTTL)
	// Unlike http.Redirect, this does not rewrite the path after it has been checked.
	w.Header().Set("Location", localPath(next))
	w.WriteHeader(http.StatusSeeOther)
}

func (g *guard) signInByLink(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if t, holder, ok := g.tokens.open(forLink, query.Get("code")); ok {
		g.signIn(w, r, holder.sealer, t, query.Get("next"))
	} else {
		backToSignIn(w, r, "link", query.Get("next"))
	}
}

func (g *guard) signInByToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	secret, next := strings.TrimSpace(r.PostFormValue("token")), r.PostFormValue("next")
	if holder, ok := g.tokens.find(secret); ok {
		g.signIn(w, r, holder.sealer, ticket{Token: secret}, next)
	} else {
		backToSignIn(w, r, "token", next)
	}
}

func (g *guard) signOut(w http.ResponseWriter, r *http.Request) {
	for _, s := range g.sessions(r) {
		dropCookie(w, s.cookie)
	}
	http.Redirect(w, r, "/signin", http.StatusSeeOther)
}

// backToSignIn sends the browser back to the sign-in page, which explains the reason.
func backToSignIn(w http.ResponseWriter, r *http.Request, reason, next string) {
	query := url.Values{"error": {reason}}
	if path := localPath(next); path != "/" {
		query.Set("next", path)
	}
	http.Redirect(w, r, "/signin?"+query.Encode(), http.StatusSeeOther)
}

// localPath returns next if it stays on this site, and otherwise the front page.
// Browsers read a backslash as a slash, and skip tabs and line ends.
func localPath(next string) string {
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") ||
		strings.ContainsFunc(next, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }) {
		return "/"
	}
	return next
}
