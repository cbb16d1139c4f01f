package access

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

const (
	callbackPath = "/auth/callback"
	flowCookie   = "belay_flow"
	// flowTTL is how long a person may take at the provider.
	flowTTL = 10 * time.Minute
	// maxNext keeps the flow's cookie within what browsers store.
	maxNext = 1024
)

// flow ties the provider's answer to the browser that asked for it.
type flow struct{ State, Nonce, Verifier, Next string }

type provider struct {
	config.OIDC
	sealer
	secret     string
	client     *http.Client
	discovered atomic.Pointer[oidc.Provider]
}

func newProvider(cfg config.OIDC) (*provider, error) {
	secret, err := cfg.Secret()
	if err != nil {
		return nil, fmt.Errorf("http.oidc.client_secret_env: %w", err)
	}
	client := &http.Client{Timeout: 10 * time.Second}
	return &provider{OIDC: cfg, sealer: newSealer([]byte(secret)), secret: secret, client: client}, nil
}

// discover waits for the first sign-in, so that Belay starts while the provider is down.
func (p *provider) discover(ctx context.Context) (*oidc.Provider, error) {
	if known := p.discovered.Load(); known != nil {
		return known, nil
	}
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.Issuer)
	if err != nil {
		return nil, fmt.Errorf("find the provider at http.oidc.issuer: %w", err)
	}
	p.discovered.Store(found)
	return found, nil
}

func (p *provider) oauth(found *oidc.Provider, origin string) *oauth2.Config {
	return &oauth2.Config{
		ClientID: p.ClientID, ClientSecret: p.secret, Endpoint: found.Endpoint(),
		RedirectURL: origin + callbackPath, Scopes: append([]string{oidc.ScopeOpenID}, p.Scopes...),
	}
}

func (g *guard) startFlow(w http.ResponseWriter, r *http.Request) {
	f := flow{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier()}
	if next := r.URL.Query().Get("next"); len(next) <= maxNext {
		f.Next = next
	}
	found, err := g.provider.discover(r.Context())
	if err != nil {
		g.failFlow(w, r, f, err)
		return
	}
	g.setCookie(w, r, flowCookie, g.provider.seal(forFlow, ticket{Flow: f, Expires: time.Now().Add(flowTTL)}), flowTTL)
	oauth := g.provider.oauth(found, g.origin(r))
	address := oauth.AuthCodeURL(f.State, oidc.Nonce(f.Nonce), oauth2.S256ChallengeOption(f.Verifier))
	http.Redirect(w, r, address, http.StatusSeeOther) //nolint:gosec // It is the configured provider's.
}

func (g *guard) finishFlow(w http.ResponseWriter, r *http.Request) {
	f, ok := g.takeFlow(w, r)
	if !ok {
		g.failFlow(w, r, flow{}, errors.New("this browser did not start the sign-in, or took too long"))
		return
	}
	switch person, err := g.provider.identify(r, g.origin(r), f); {
	case err != nil:
		g.failFlow(w, r, f, err)
	case len(person.Groups) == 0:
		g.log.Warn("someone in none of http.oidc.groups tried to sign in",
			"name", person.Name, "claim", g.provider.GroupsClaim)
		backToSignIn(w, r, "groups", f.Next)
	default:
		g.signIn(w, r, g.provider.sealer, person, f.Next)
	}
}

func (g *guard) takeFlow(w http.ResponseWriter, r *http.Request) (flow, bool) {
	cookie, err := r.Cookie(g.cookie(r, flowCookie).Name)
	if err != nil {
		return flow{}, false
	}
	t, ok := g.provider.open(forFlow, cookie.Value)
	if !ok || t.Flow.State != r.URL.Query().Get("state") {
		return flow{}, false
	}
	dropCookie(w, cookie.Name)
	return t.Flow, true
}

func (g *guard) failFlow(w http.ResponseWriter, r *http.Request, f flow, err error) {
	g.log.Warn("a sign-in with OpenID Connect failed", "error", err)
	backToSignIn(w, r, "oidc", f.Next)
}

// identify trades the code in the provider's answer for who has signed in.
func (p *provider) identify(r *http.Request, origin string, f flow) (ticket, error) {
	ctx, answer := oidc.ClientContext(r.Context(), p.client), r.URL.Query()
	if reason := answer.Get("error"); reason != "" {
		return ticket{}, fmt.Errorf("the provider refused: %q", contracts.Abridge(reason, contracts.MaxName))
	}
	found, err := p.discover(ctx)
	if err != nil {
		return ticket{}, err
	}
	granted, err := p.oauth(found, origin).Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(f.Verifier))
	if err != nil {
		return ticket{}, fmt.Errorf("redeem the code: %w", err)
	}
	raw, _ := granted.Extra("id_token").(string) // Verify refuses an empty one.
	id, err := found.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, raw)
	if err != nil {
		return ticket{}, err
	}
	if id.Nonce != f.Nonce {
		return ticket{}, errors.New("the ID token belongs to another sign-in")
	}
	var claims map[string]any
	if err := id.Claims(&claims); err != nil {
		return ticket{}, err
	}
	person := ticket{Name: p.name(claims), Groups: p.groups(claims)}
	if person.Name == "" || len(person.Name) > contracts.MaxName {
		return ticket{}, fmt.Errorf("the name is empty or over %d bytes: set http.oidc.name_claim to another claim",
			contracts.MaxName)
	}
	return person, nil
}

// name falls back on the subject. An address that is marked as unverified may be anyone's.
func (p *provider) name(claims map[string]any) string {
	name, _ := claims[p.NameClaim].(string)
	if name == "" || p.NameClaim == "email" && fmt.Sprint(claims["email_verified"]) == "false" {
		name, _ = claims["sub"].(string)
	}
	return name
}

// groups keeps only the configured ones, as a cookie has no room for hundreds.
func (p *provider) groups(claims map[string]any) (known []string) {
	claimed, ok := claims[p.GroupsClaim].([]any)
	if !ok { // Some providers send a single group as a string.
		claimed = []any{claims[p.GroupsClaim]}
	}
	for _, g := range p.Groups {
		if slices.Contains(claimed, any(g.Group)) {
			known = append(known, g.Group)
		}
	}
	return known
}

func (p *provider) principal(t ticket) Principal {
	person := Principal{Name: t.Name, Roles: map[string]Role{}}
	for _, g := range p.Groups {
		if slices.Contains(t.Groups, g.Group) {
			person.give(g.Rights)
		}
	}
	return person
}
