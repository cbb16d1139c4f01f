package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/internal/config"
)

const everyHTTPKey = `http:
  listen: ":8443"
  url: HTTPS://Belay.example:443/
  tls_cert: /etc/belay/cert.pem
  tls_key: /etc/belay/key.pem
  session_ttl: 7d
  tokens:
    - {name: Zoë, token: 001234567890123456789, role: Admin, projects: ["*"]}
    - {name: ci, token_env: CI_TOKEN, role: sender, projects: [web, api]}
  oidc:
    issuer: https://login.example/Realm/
    client_id: belay
    client_secret_env: OIDC_SECRET
    scopes: [groups]
    name_claim: preferred_username
    groups: [{group: On Call, role: approver, projects: [web]}]
`

func TestTheHTTPSection(t *testing.T) {
	got, err := load(t, everyHTTPKey)
	require.NoError(t, err)
	assert.Equal(t, &config.HTTP{
		Listen: ":8443", URL: "https://belay.example", TLSCert: "/etc/belay/cert.pem", TLSKey: "/etc/belay/key.pem", SessionTTL: 7 * 24 * time.Hour,
		Tokens: []config.Token{
			{Name: "Zoë", Token: "001234567890123456789", Rights: config.Rights{Role: "admin", Projects: []string{"*"}}},
			{Name: "ci", TokenEnv: "CI_TOKEN", Rights: config.Rights{Role: "sender", Projects: []string{"web", "api"}}},
		},
		OIDC: &config.OIDC{
			Issuer: "https://login.example/Realm/", ClientID: "belay", ClientSecretEnv: "OIDC_SECRET",
			Scopes: []string{"groups"}, NameClaim: "preferred_username", GroupsClaim: "groups",
			Groups: []config.Group{{Group: "On Call", Rights: config.Rights{Role: "approver", Projects: []string{"web"}}}},
		},
	}, got.HTTP)

	text, err := yaml.Marshal(got)
	require.NoError(t, err)
	again, err := load(t, string(text))
	require.NoError(t, err)
	assert.Equal(t, got.HTTP, again.HTTP)
}

func TestMistakesInTheHTTPSectionQuoteNoSecret(t *testing.T) {
	const (
		hidden = "hunter2hunter2hunter2"
		client = "oidc: {issuer: https://login.example, client_id: a, "
	)
	for text, want := range map[string]string{ //nolint:gosec // None of them is real.
		"listen: 8420":                      "line 2: http.listen: give a host and a port",
		"listen: 0.0.0.0:8420":              "line 2: http: other machines can reach 0.0.0.0:8420: add `url`",
		"url: https://a:SECRET@example.com": "line 2: http.url: give a scheme and a host",
		"url: https://example.com/belay":    "with no path",
		"tls_cert: /cert.pem":               "give both `tls_cert` and `tls_key`",
		"tls_key: SECRET":                   "http.tls_key: give the absolute path",

		"tokens: SECRET":                                           "line 2: http.tokens: give a list",
		"tokens: [SECRET]":                                         "http.tokens[0]: give `key: value` pairs",
		"tokens: [{token:SECRET}]":                                 "a space after each colon",
		"tokens: [{name: a, SECRET}]":                              "http.tokens[0]: unknown key: use one of name,",
		"tokens: [{SECRET, SECRET}]":                               "http.tokens[0]: unknown key",
		"tokens: [{token: hunter2}]":                               "http.tokens[0].token: give at least 20",
		"tokens: [{token_sha256: SECRET}]":                         "this is no SHA-256",
		"tokens: [{token_env: $SECRET}]":                           "this is no variable name",
		"tokens: [{token: SECRET}]":                                "has no `name`",
		`tokens: [{name: "a\nb"}]`:                                 "http.tokens[0].name: give one line",
		"tokens: [{name: a, token: SECRET, token_env: A}]":         "give exactly one of",
		"tokens: [{name: a, token: SECRET}]":                       "there is no `role`",
		"tokens: [{name: a, token: SECRET, role: admin}]":          "there are no `projects`",
		"tokens: [{name: a, token: SECRET, projects: [web, a.b]}]": "http.tokens[0].projects[1]",

		"oidc: {issuer: http://login.example}":       "http.oidc.issuer: give the provider's address with https://",
		client + "}":                                 "give either a `client_secret` or",
		client + "client_secret: SECRET}":            "nobody could sign in",
		client + "groups: [{role: admin}]}":          "there is no `group`",
		client + "groups: [{group: a, role: boss}]}": "give one of viewer, sender, approver, admin",
	} {
		_, err := load(t, "\nhttp: {"+strings.ReplaceAll(text, "SECRET", hidden)+"}")
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2", text)
	}
}
