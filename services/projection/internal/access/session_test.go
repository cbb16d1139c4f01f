package access_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/services/projection/internal/access"
)

func TestASessionHoldsOnEveryReplicaAndFollowsItsToken(t *testing.T) {
	cfg := withTokens()
	b := newBrowser(t, cfg)
	assert.Equal(t, "/signin?error=token&next=%2Finbox", location(b.signIn("wrong", "/inbox")))
	assert.Equal(t, "401", b.who())
	assert.Equal(t, "/inbox", location(b.signIn(" "+ada+"\n", "/inbox")))
	assert.Equal(t, "ada approver nobody", b.at("http://127.0.0.1:8421", cfg).who())

	cfg.Tokens[0].Role = "viewer"
	assert.Equal(t, "ada viewer nobody", b.at(home, cfg).who())
	cfg.Tokens[0].Token = "the-token-that-replaces-it"
	assert.Equal(t, "401", b.at(home, cfg).who())
}

func TestTwoDeploymentsKeepTheirOwnSessions(t *testing.T) {
	first, second := withTokens(), withTokens()
	first.Tokens, second.Tokens = first.Tokens[:1], second.Tokens[1:]
	one := newBrowser(t, first)
	two := one.at("http://127.0.0.1:8421", second)
	one.signIn(ada, "/")
	two.signIn(bob, "/")
	assert.Equal(t, "ada approver nobody", one.who())

	one.do(http.MethodPost, "/auth/signout", nil)
	assert.Equal(t, "401", one.who())
	assert.Equal(t, "bob viewer viewer", two.who())
}

func TestTheCookie(t *testing.T) {
	cfg := withTokens()
	cfg.URL = "https://belay.example"
	for origin, secure := range map[string]bool{home: false, "http://belay.example": true, "https://localhost": true} {
		cookies := newBrowser(t, cfg).at(origin, cfg).signIn(ada, "/").Result().Cookies()
		require.Len(t, cookies, 1)
		assert.Equal(t, secure, cookies[0].Secure, origin)
		assert.True(t, cookies[0].HttpOnly)
		assert.Equal(t, http.SameSiteLaxMode, cookies[0].SameSite)
	}
}

func TestASessionExpiresAndEndsItsStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := withTokens()
		b, start := newBrowser(t, cfg), time.Now()
		cookie := b.signIn(bob, "/").Result().Cookies()[0]
		b.get("/v1/stream")
		assert.Equal(t, cfg.SessionTTL, time.Since(start))
		assert.Equal(t, "401", b.who("Cookie: "+cookie.Name+"="+cookie.Value), "even if the browser keeps the cookie")
	})
}

func TestALinkSignsInForAShortTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, link := newBrowser(t, withTokens()), access.Link("", ada)
		_, code, _ := strings.Cut(link, "=")
		assert.NotContains(t, link, ada)
		assert.Equal(t, "401", b.who("Authorization: Bearer "+code))
		assert.Equal(t, "401", b.who("Cookie: belay_session="+code))
		assert.Equal(t, "/signin?error=link", location(b.get(link[:len(link)-4])))

		assert.Equal(t, "/nodes", location(b.get(link+"&next=/nodes")))
		clocktest.Pass(access.LinkTTL)
		assert.Equal(t, "/signin?error=link", location(b.get(link)))
		assert.Equal(t, "ada approver nobody", b.who(), "the session outlasts the link")
	})
}

func TestNextStaysOnThisSite(t *testing.T) {
	b := newBrowser(t, withTokens())
	assert.Equal(t, "/p/web?q=a%20b", location(b.signIn(ada, "/p/web?q=a%20b")))
	for _, next := range []string{"", "inbox", "https://other.example", "//other.example", `/\other.example`, "/\t/other.example"} {
		assert.Equal(t, "/", location(b.signIn(ada, next)), next)
	}
}
