package access_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/oidctest"
)

func withProvider(t *testing.T) (*oidctest.Provider, config.HTTP) {
	t.Helper()
	p, cfg := oidctest.Start(t), config.DefaultHTTP()
	p.SignIn("ada@example.com", "staff", "oncall", "chess")
	cfg.OIDC = &config.OIDC{
		Issuer: p.Issuer, ClientID: oidctest.ClientID, ClientSecret: oidctest.ClientSecret, NameClaim: "email", GroupsClaim: "groups",
		Groups: []config.Group{{Group: "oncall", Rights: rights("approver", "web")}, {Group: "staff", Rights: rights("viewer", "web", "api")}},
	}
	return p, cfg
}

// visit starts a sign-in, and returns the path to which the provider sends the browser back.
func (b browser) visit(p *oidctest.Provider) string {
	address := location(b.get("/auth/oidc?next=/inbox"))
	require.True(b.t, strings.HasPrefix(address, p.Issuer), address)
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequestWithContext(b.t.Context(), http.MethodGet, address, nil))
	return strings.TrimPrefix(location(w), b.origin)
}

func TestGroupsGiveRolesForAsLongAsTheyAreConfigured(t *testing.T) {
	p, cfg := withProvider(t)
	b := newBrowser(t, cfg)
	callback := b.visit(p)
	assert.Equal(t, "/inbox", location(b.at(home, cfg).get(callback)), "another replica can finish the sign-in")
	assert.Equal(t, "ada@example.com approver viewer", b.who())
	assert.Equal(t, "/signin?error=oidc", location(b.get(callback)), "an answer counts once")

	cfg.OIDC.Groups = cfg.OIDC.Groups[1:]
	assert.Equal(t, "ada@example.com viewer viewer", b.at(home, cfg).who())
	cfg.OIDC.Groups = nil
	assert.Equal(t, "401", b.at(home, cfg).who())
}

func TestWhatTheProviderSays(t *testing.T) {
	const failed = "/signin?error=oidc&next=%2Finbox"
	type claims = map[string]any
	p, cfg := withProvider(t)
	for name, c := range map[string]struct {
		claims     claims
		sent, then string
	}{
		"no address":         {claims{"groups": "staff"}, "/inbox", "subject viewer viewer"},
		"unverified address": {claims{"groups": "staff", "email": "a@example.com", "email_verified": false}, "/inbox", "subject viewer viewer"},
		"no known group":     {claims{"groups": []any{"chess", claims{}}}, "/signin?error=groups&next=%2Finbox", "401"},
		"denied":             {nil, failed, "401"},
		"another nonce":      {claims{"groups": "staff", "nonce": "other"}, failed, "401"},
		"another client":     {claims{"groups": "staff", "aud": "other"}, failed, "401"},
		"another issuer":     {claims{"groups": "staff", "iss": "other"}, failed, "401"},
		"expired":            {claims{"groups": "staff", "exp": 1}, failed, "401"},
		"no name":            {claims{"groups": "staff", "sub": ""}, failed, "401"},
	} {
		p.Claim(c.claims)
		b := newBrowser(t, cfg)
		assert.Equal(t, c.sent, location(b.get(b.visit(p))), name)
		assert.Equal(t, c.then, b.who(), name)
	}
}

func TestAnAnswerCountsOnlyInTheBrowserThatAsked(t *testing.T) {
	p, cfg := withProvider(t)
	asker, other := newBrowser(t, cfg), newBrowser(t, cfg)
	callback := asker.visit(p)
	assert.Equal(t, "/signin?error=oidc", location(other.get(callback)))
	other.visit(p)
	assert.Equal(t, "/signin?error=oidc", location(other.get(callback)))
	assert.Equal(t, "401", other.who())
	assert.Equal(t, "/inbox", location(asker.get(callback)))
}

func TestTheProviderMayBeDownAtTheStart(t *testing.T) {
	p, cfg := withProvider(t)
	p.SetDown(true)
	b := newBrowser(t, cfg)
	assert.Equal(t, "/signin?error=oidc", location(b.get("/auth/oidc")))
	p.SetDown(false)
	assert.Equal(t, "/inbox", location(b.get(b.visit(p))))
}
