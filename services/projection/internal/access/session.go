package access

import (
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
)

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
	return &http.Cookie{Name: name, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: secure} //nolint:gosec // Plain HTTP has no secure cookies.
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
		turnAway(w, r, "link", query.Get("next"))
	}
}

func (g *guard) signInByToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	secret, next := strings.TrimSpace(r.PostFormValue("token")), r.PostFormValue("next")
	if holder, ok := g.tokens.find(secret); ok {
		g.signIn(w, r, holder.sealer, ticket{Token: secret}, next)
	} else {
		turnAway(w, r, "token", next)
	}
}

func (g *guard) signOut(w http.ResponseWriter, r *http.Request) {
	for _, s := range g.sessions(r) {
		dropCookie(w, s.cookie)
	}
	http.Redirect(w, r, "/signin", http.StatusSeeOther)
}

// turnAway sends the browser back to the sign-in page, which explains the reason.
func turnAway(w http.ResponseWriter, r *http.Request, reason, next string) {
	query := url.Values{"error": {reason}}
	if next = localPath(next); next != "/" {
		query.Set("next", next)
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
