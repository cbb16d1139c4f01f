// Package oidctest runs an OpenID Connect provider on loopback for tests. It checks
// the client's secret, its redirect address and PKCE, and honours each code once.
package oidctest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
)

// The one client that the provider knows.
const (
	ClientID     = "belay"
	ClientSecret = "the-secret-of-the-test-client"
)

// Provider shows no page: it sends each browser straight back, as whoever was last
// given to SignIn. Before that, it denies access.
type Provider struct {
	// Issuer is its address.
	Issuer string

	public jose.JSONWebKey
	signer jose.Signer

	mu     sync.Mutex
	down   bool
	claims map[string]any
	codes  map[string]grant
}

type grant struct {
	request url.Values
	claims  map[string]any
}

// Start starts a provider that lasts as long as the test.
func Start(tb testing.TB) *Provider {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(tb, err)
	p := &Provider{public: jose.JSONWebKey{Key: key.Public(), Use: "sig"}, codes: map[string]grant{}}
	p.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	require.NoError(tb, err)
	server := httptest.NewUnstartedServer(p)
	p.Issuer = "http://" + server.Listener.Addr().String()
	server.Start()
	tb.Cleanup(server.Close)
	return p
}

// SignIn says who is at the browser from now on.
func (p *Provider) SignIn(email string, groups ...string) {
	p.Claim(map[string]any{"email": email, "email_verified": true, "groups": groups})
}

// Claim is SignIn with any claims. They replace the usual ones, such as aud and exp.
func (p *Provider) Claim(claims map[string]any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claims = claims
}

// SetDown begins or ends an outage.
func (p *Provider) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		http.Error(w, "the provider is down", http.StatusServiceUnavailable)
		return
	}
	switch r.URL.Path {
	case "/.well-known/openid-configuration":
		reply(w, http.StatusOK, map[string]any{
			"issuer": p.Issuer, "authorization_endpoint": p.Issuer + "/authorize", "token_endpoint": p.Issuer + "/token",
			"jwks_uri": p.Issuer + "/keys", "id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.ES256},
		})
	case "/keys":
		reply(w, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{p.public}})
	case "/authorize":
		p.authorize(w, r)
	case "/token":
		p.redeem(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (p *Provider) authorize(w http.ResponseWriter, r *http.Request) {
	request := r.URL.Query()
	answer := url.Values{"state": {request.Get("state")}}
	if p.claims == nil || request.Get("client_id") != ClientID {
		answer.Set("error", "access_denied")
	} else {
		answer.Set("code", rand.Text())
		p.codes[answer.Get("code")] = grant{request, p.claims}
	}
	w.Header().Set("Location", request.Get("redirect_uri")+"?"+answer.Encode())
	w.WriteHeader(http.StatusSeeOther)
}

func (p *Provider) redeem(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<16)
	id, secret, _ := r.BasicAuth()
	g, issued := p.codes[r.PostFormValue("code")]
	delete(p.codes, r.PostFormValue("code"))
	if !issued || id != ClientID || secret != ClientSecret ||
		r.PostFormValue("redirect_uri") != g.request.Get("redirect_uri") ||
		oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")) != g.request.Get("code_challenge") {
		reply(w, http.StatusBadRequest, map[string]string{"error": "invalid_grant"})
		return
	}
	claims := map[string]any{
		"iss": p.Issuer, "aud": ClientID, "sub": "subject", "nonce": g.request.Get("nonce"),
		"exp": time.Now().Add(time.Hour).Unix(),
	}
	maps.Copy(claims, g.claims)
	token, err := jwt.Signed(p.signer).Claims(claims).Serialize()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	reply(w, http.StatusOK, map[string]string{"access_token": rand.Text(), "token_type": "Bearer", "id_token": token})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
