package access_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/projection/internal/access"
)

const (
	home = "http://127.0.0.1:8420"
	ada  = "the-token-that-ada-holds"
	bob  = "the-token-that-bob-holds"
)

func rights(role string, projects ...string) config.Rights {
	return config.Rights{Role: role, Projects: projects}
}

func hashed(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

func withTokens() config.HTTP {
	cfg := config.DefaultHTTP()
	cfg.Tokens = []config.Token{
		{Name: "ada", Token: ada, Rights: rights("approver", "web")},
		{Name: "bob", TokenSHA256: hashed(bob), Rights: rights("viewer", "*")},
	}
	return cfg
}

// guard stands in front of a handler that says who is asking, with their roles in
// the projects web and api. At /v1/stream, that first waits for the request to end.
func guard(t *testing.T, cfg config.HTTP) http.Handler {
	t.Helper()
	g, err := access.Guard(cfg, slog.New(slog.DiscardHandler), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/stream" {
			<-r.Context().Done()
		}
		p := access.From(r.Context())
		fmt.Fprint(w, p.Name, " ", p.Role("web"), " ", p.Role("api"))
	}))
	require.NoError(t, err)
	return g
}

// browser keeps cookies, and hands its requests straight to a handler.
type browser struct {
	t      *testing.T
	origin string
	site   http.Handler
	jar    *cookiejar.Jar
}

func newBrowser(t *testing.T, cfg config.HTTP) browser {
	t.Helper()
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return browser{t, home, guard(t, cfg), jar}
}

// at returns the same browser, facing another server.
func (b browser) at(origin string, cfg config.HTTP) browser {
	b.origin, b.site = origin, guard(b.t, cfg)
	return b
}

func (b browser) do(method, path string, form url.Values, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(b.t.Context(), method, b.origin+path, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	for _, cookie := range b.jar.Cookies(r.URL) {
		r.AddCookie(cookie)
	}
	w := httptest.NewRecorder()
	b.site.ServeHTTP(w, r)
	b.jar.SetCookies(r.URL, w.Result().Cookies())
	return w
}

func (b browser) get(path string, headers ...string) *httptest.ResponseRecorder {
	return b.do(http.MethodGet, path, nil, headers...)
}

func (b browser) signIn(token, next string) *httptest.ResponseRecorder {
	return b.do(http.MethodPost, "/auth/token", url.Values{"token": {token}, "next": {next}})
}

// who returns the name and the roles that a request has, or the status of its refusal.
func (b browser) who(headers ...string) string {
	w := b.get("/v1/me", headers...)
	if w.Code != http.StatusOK {
		return fmt.Sprint(w.Code)
	}
	return w.Body.String()
}

func location(w *httptest.ResponseRecorder) string { return w.Header().Get("Location") }
