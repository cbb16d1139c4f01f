package access_test

import (
	"log/slog"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/projection/internal/access"
)

func TestBearerTokens(t *testing.T) {
	t.Setenv("CI_TOKEN", "a-token-from-the-environment\n")
	cfg := withTokens()
	cfg.Tokens = append(cfg.Tokens,
		config.Token{Name: "ci", TokenEnv: "CI_TOKEN", Rights: rights("sender", "api")},
		config.Token{Name: "short", TokenSHA256: hashed("short"), Rights: rights("admin", "*")})
	b := newBrowser(t, cfg)
	for header, want := range map[string]string{
		"Bearer " + ada:                       "ada approver nobody",
		"bearer  " + bob:                      "bob viewer viewer",
		"Bearer a-token-from-the-environment": "ci nobody sender",
		"Bearer " + ada + "x":                 "401",
		"Bearer " + hashed(bob):               "401",
		"Bearer short":                        "401",
		"Bearer":                              "401",
		ada:                                   "401",
	} {
		assert.Equal(t, want, b.who("Authorization: "+header), header)
	}
	b.signIn(ada, "/")
	assert.Equal(t, "401", b.who("Authorization: Bearer wrong"), "a wrong token does not fall back on the cookie")
}

func TestWhatAStrangerGets(t *testing.T) {
	b := newBrowser(t, withTokens())
	api := b.get("/v1/projects")
	assert.Equal(t, http.StatusUnauthorized, api.Code)
	assert.Equal(t, "application/problem+json", api.Header().Get("Content-Type"))
	assert.Equal(t, "/signin?next=%2Fp%2Fweb%3Fq%3Da", location(b.get("/p/web?q=a")))
	assert.Equal(t, "/v1/me", location(b.get("/static/../v1/me")))

	page, file := b.get("/signin"), b.get("/static/base.css")
	assert.Equal(t, " nobody nobody", page.Body.String())
	assert.Equal(t, " nobody nobody", file.Body.String())
	assert.Contains(t, page.Header().Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';")
	assert.Equal(t, "nosniff", file.Header().Get("X-Content-Type-Options"))
	assert.Equal(t, "same-origin", page.Header().Get("Referrer-Policy"))
	assert.Equal(t, "no-store", page.Header().Get("Cache-Control"))
	assert.Empty(t, file.Header().Get("Cache-Control"))
}

func TestOnlyOurHostNamesAreServed(t *testing.T) {
	local, public := withTokens(), withTokens()
	public.Listen, public.URL = ":8420", "https://belay.example"
	for _, c := range []struct {
		cfg    config.HTTP
		origin string
		want   int
	}{
		{local, "http://localhost:9000", http.StatusOK},
		{local, "http://[::1]:8420", http.StatusOK},
		{local, "http://other.example:8420", http.StatusMisdirectedRequest},
		{local, "http://127.0.0.1.other.example", http.StatusMisdirectedRequest},
		{public, "http://Belay.example", http.StatusOK},
		{public, "https://belay.example:443", http.StatusOK},
		{public, "https://belay.example:8443", http.StatusMisdirectedRequest},
		{public, home, http.StatusMisdirectedRequest},
	} {
		assert.Equal(t, c.want, newBrowser(t, local).at(c.origin, c.cfg).get("/signin").Code, c.origin)
	}
}

func TestOtherSitesCannotPost(t *testing.T) {
	b := newBrowser(t, withTokens())
	b.signIn(ada, "/")
	for header, want := range map[string]int{
		"Origin: " + home:               http.StatusOK,
		"Sec-Fetch-Site: same-origin":   http.StatusOK,
		"Origin: http://127.0.0.1:3000": http.StatusForbidden,
		"Origin: null":                  http.StatusForbidden,
		"Sec-Fetch-Site: same-site":     http.StatusForbidden,
	} {
		assert.Equal(t, want, b.do(http.MethodPost, "/v1/stop", nil, header).Code, header)
	}
	assert.Equal(t, http.StatusForbidden, b.do(http.MethodPost, "/auth/token", url.Values{"token": {bob}}, "Sec-Fetch-Site: cross-site").Code)
}

func TestUnusableTokensPreventTheStart(t *testing.T) {
	t.Setenv("SHORT", "short")
	for want, tokens := range map[string][]config.Token{
		"admits nobody":                     nil,
		"http.tokens[0] (ci): the variable": {{Name: "ci", TokenEnv: "SHORT"}},
		"(b) has the same secret as a":      {{Name: "a", Token: ada}, {Name: "b", TokenSHA256: hashed(ada)}},
	} {
		_, err := access.Guard(config.HTTP{Tokens: tokens}, slog.New(slog.DiscardHandler), http.NotFoundHandler())
		assert.ErrorContains(t, err, want)
	}
}
