package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// DefaultHTTPPort is where the API and the console are served unless another port is named.
const DefaultHTTPPort = 8420

// HTTP configures the API and the console, which projection serves. Without it, projection opens no
// port. It needs Tokens, OIDC or both.
type HTTP struct {
	// Listen is a host and a port. `":8420"` is every interface. Replicas on one machine each need their own.
	Listen string `yaml:"listen"`
	// URL is the address that clients use, with no path. It is required unless Listen is on loopback.
	URL string `yaml:"url,omitempty"`
	// TLSCert and TLSKey are the absolute paths of PEM files. With them, only TLS is served. A renewed certificate
	// needs a restart.
	TLSCert string `yaml:"tls_cert,omitempty"`
	TLSKey  string `yaml:"tls_key,omitempty"`
	// SessionTTL is how long a sign-in lasts. It holds on every replica, and through restarts.
	SessionTTL time.Duration `yaml:"session_ttl"`
	Tokens     []Token       `yaml:"tokens,omitempty"`
	OIDC       *OIDC         `yaml:"oidc,omitempty"`
}

// DefaultHTTP returns what an empty http section gives.
func DefaultHTTP() HTTP {
	return HTTP{Listen: "127.0.0.1:" + strconv.Itoa(DefaultHTTPPort), SessionTTL: 12 * time.Hour}
}

// OnLoopback reports whether only this machine can connect.
func (h HTTP) OnLoopback() bool {
	host, _, _ := net.SplitHostPort(h.Listen)
	return IsLoopback(host)
}

// IsLoopback reports whether a host, without a port, always means this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func (c *Config) readHTTP(v value) error {
	h := DefaultHTTP()
	c.HTTP = &h
	err := v.secretSection(keys{
		"listen":      h.readListen,
		"url":         h.readURL,
		"tls_cert":    folder(&h.TLSCert),
		"tls_key":     h.readTLSKey,
		"session_ttl": duration(&h.SessionTTL, time.Second),
		"tokens":      h.readTokens,
		"oidc":        h.readOIDC,
	})
	switch {
	case err != nil:
		return err
	case (h.TLSCert == "") != (h.TLSKey == ""):
		return v.errorf("give both `tls_cert` and `tls_key`, or neither")
	case h.TLSCert != "" && strings.HasPrefix(h.URL, "http:"):
		return v.errorf("with `tls_cert`, only TLS is served: start `url` with https://")
	case h.URL == "" && !h.OnLoopback():
		return v.errorf("other machines can reach %s: add `url` with the address that they use, "+
			"such as https://belay.example.com", h.Listen)
	}
	return nil
}

func (h *HTTP) readListen(v value) error {
	h.Listen = v.word()
	_, port, _ := net.SplitHostPort(h.Listen) // There is no port if it fails.
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || strings.ContainsAny(h.Listen, "/@ ") {
		return v.errorf("give a host and a port from 1 to 65535, such as 127.0.0.1:8420, or \":8420\" for every interface")
	}
	return nil
}

func (h *HTTP) readURL(v value) error {
	u, ok := webAddress(v.word())
	if !ok || strings.Trim(u.Path, "/") != "" {
		return v.errorf("give a scheme and a host with no path, such as https://belay.example.com")
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	h.URL = u.Scheme + "://" + strings.TrimSuffix(u.Host, usualPort)
	return nil
}

// readTLSKey does not quote what it refuses, which may be the key itself.
func (h *HTTP) readTLSKey(v value) error {
	if folder(&h.TLSKey)(v) != nil {
		return v.errorf("give the absolute path of the key's file")
	}
	return nil
}

// webAddress reads a URL that has no credentials, query or fragment.
func webAddress(typed string) (*url.URL, bool) {
	u, err := url.Parse(typed)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" &&
		u.User == nil && !strings.ContainsAny(typed, "?#")
}

// Roles are in rising order: each includes those before it.
var Roles = []string{"viewer", "sender", "approver", "admin"}

// Rights are one of Roles, in some projects.
type Rights struct {
	// Role is `viewer`, `sender`, `approver` or `admin`.
	Role string `yaml:"role"`
	// Projects are the projects in which the role holds, or `["*"]` for all.
	Projects []string `yaml:"projects"`
}

// Token admits whoever holds it. Of `token`, TokenEnv and TokenSHA256, one is set. To replace a token
// without a gap, list both under one name for a while.
type Token struct {
	// Name is the actor of the token's commands.
	Name string `yaml:"name"`
	// Token has at least 20 ASCII characters. TokenEnv names a variable of projection that holds it instead, and
	// TokenSHA256 is what `printf %s "$TOKEN" | sha256sum` prints, which by itself admits no one.
	Token       string `yaml:"token,omitempty"`
	TokenEnv    string `yaml:"token_env,omitempty"`
	TokenSHA256 string `yaml:"token_sha256,omitempty"`
	Rights      `yaml:",inline"`
}

// Digest returns the token's SHA-256. Load does not look at TokenEnv, because only
// projection needs to have that variable.
func (t Token) Digest() ([]byte, error) {
	if t.TokenSHA256 != "" {
		return hex.DecodeString(t.TokenSHA256)
	}
	token, err := secretFrom(t.Token, t.TokenEnv)
	sum := sha256.Sum256([]byte(token))
	return sum[:], err
}

func (h *HTTP) readTokens(v value) error {
	const example = "[{name: ci, token_env: BELAY_CI_TOKEN, role: sender, projects: [web]}]"
	return v.secretList(example, list(&h.Tokens, example, func(t *Token) reader { return t.read }))
}

func (t *Token) read(v value) error {
	err := v.secretSection(keys{
		"name":         trimmed(&t.Name).then(t.checkName),
		"token":        secret(&t.Token),
		"token_env":    secretVariable(&t.TokenEnv),
		"token_sha256": t.readDigest,
		"role":         oneOf(&t.Role, Roles...),
		"projects":     t.readProjects,
	})
	switch {
	case err != nil:
		return err
	case t.Name == "":
		return v.errorf("the token has no `name`: give the one to record as the actor of its commands")
	case !exactlyOne(t.Token, t.TokenEnv, t.TokenSHA256):
		return v.errorf("give exactly one of `token`, `token_env` and `token_sha256`")
	}
	return t.check(v)
}

func (t *Token) checkName(v value) error {
	if len(t.Name) > contracts.MaxName || strings.ContainsFunc(t.Name, unicode.IsControl) {
		return v.errorf("give one line of at most %d bytes", contracts.MaxName)
	}
	return nil
}

func (t *Token) readDigest(v value) error {
	t.TokenSHA256 = v.word()
	if sum, err := hex.DecodeString(t.TokenSHA256); err != nil || len(sum) != sha256.Size {
		return v.errorf("this is no SHA-256: give the 64 hex digits that `printf %%s \"$TOKEN\" | sha256sum` prints")
	}
	return nil
}

func (r *Rights) readProjects(v value) error {
	return list(&r.Projects, `[web, api], or ["*"] for all`, func(to *string) reader {
		return func(v value) error {
			if err := trimmed(to)(v); err != nil || *to == "*" {
				return err
			}
			return v.checkName("project", *to)
		}
	})(v)
}

func (r *Rights) check(v value) error {
	switch {
	case r.Role == "":
		return v.errorf("there is no `role`: give one of %s", strings.Join(Roles, ", "))
	case len(r.Projects) == 0:
		return v.errorf("there are no `projects`: give a list such as [web, api], or [\"*\"] for all")
	}
	return nil
}

func exactlyOne(choices ...string) bool {
	given := slices.DeleteFunc(choices, func(choice string) bool { return choice == "" })
	return len(given) == 1
}

// OIDC lets people sign in with an OpenID Connect provider. Projection's log says why a sign-in failed.
type OIDC struct {
	// Issuer and ClientID are required, as the provider has them. The issuer needs https, except on loopback.
	Issuer   string `yaml:"issuer"`
	ClientID string `yaml:"client_id"`
	// ClientSecret has at least 20 characters. ClientSecretEnv names a variable that holds it instead.
	ClientSecret    string `yaml:"client_secret,omitempty"`
	ClientSecretEnv string `yaml:"client_secret_env,omitempty"`
	// Scopes are asked for besides `openid`. Some providers need `groups` here.
	Scopes []string `yaml:"scopes"`
	// NameClaim is the claim of the ID token that gives the actor. If it is missing or unverified, `sub` is used.
	NameClaim string `yaml:"name_claim"`
	// GroupsClaim is the claim that lists the groups.
	GroupsClaim string  `yaml:"groups_claim"`
	Groups      []Group `yaml:"groups"`
}

// Group gives rights to the members of one of the provider's groups. In each project, a person gets the
// highest role of their groups. Someone in none cannot sign in.
type Group struct {
	// Group is the group's name, as the provider has it.
	Group  string `yaml:"group"`
	Rights `yaml:",inline"`
}

// DefaultOIDC returns what an oidc section starts from.
func DefaultOIDC() OIDC {
	return OIDC{Scopes: []string{"profile", "email"}, NameClaim: "email", GroupsClaim: "groups"}
}

// Secret returns the client secret. Load does not look at ClientSecretEnv.
func (o OIDC) Secret() (string, error) { return secretFrom(o.ClientSecret, o.ClientSecretEnv) }

func (h *HTTP) readOIDC(v value) error {
	const example = "[{group: oncall, role: approver, projects: [web]}]"
	o := new(DefaultOIDC())
	h.OIDC = o
	err := v.secretSection(keys{
		"issuer":            o.readIssuer,
		"client_id":         trimmed(&o.ClientID),
		"client_secret":     secret(&o.ClientSecret),
		"client_secret_env": secretVariable(&o.ClientSecretEnv),
		"scopes":            list(&o.Scopes, "[profile, email, groups]", trimmed),
		"name_claim":        trimmed(&o.NameClaim),
		"groups_claim":      trimmed(&o.GroupsClaim),
		"groups":            list(&o.Groups, example, func(g *Group) reader { return g.read }),
	})
	switch {
	case err != nil:
		return err
	case o.Issuer == "" || o.ClientID == "":
		return v.errorf("give both the provider's `issuer` and the `client_id` that it has for Belay")
	case !exactlyOne(o.ClientSecret, o.ClientSecretEnv):
		return v.errorf("give either a `client_secret` or a `client_secret_env`")
	case o.NameClaim == "" || o.GroupsClaim == "":
		return v.errorf("`name_claim` or `groups_claim` is empty: name a claim, or remove the key")
	case len(o.Groups) == 0:
		return v.errorf("nobody could sign in: add `groups`, such as %s", example)
	}
	return nil
}

// readIssuer keeps a closing slash, as the provider's name for itself must match exactly.
func (o *OIDC) readIssuer(v value) error {
	o.Issuer = strings.TrimSpace(v.node.Value)
	if u, ok := webAddress(o.Issuer); !ok || u.Scheme != "https" && !IsLoopback(u.Hostname()) {
		return v.errorf("give the provider's address with https://, such as https://login.example.com")
	}
	return nil
}

func (g *Group) read(v value) error {
	err := v.section(keys{"group": trimmed(&g.Group), "role": oneOf(&g.Role, Roles...), "projects": g.readProjects})
	switch {
	case err != nil:
		return err
	case g.Group == "":
		return v.errorf("there is no `group`: give its name as the provider has it")
	}
	return g.check(v)
}

// MinSecret is the least length of a token or a client secret.
const MinSecret = 20

// secretFrom returns the secret that is in the file, or else in the variable.
func secretFrom(literal, variable string) (string, error) {
	if variable == "" {
		return literal, nil
	}
	secret := strings.TrimSpace(os.Getenv(variable))
	if len(secret) < MinSecret {
		return "", fmt.Errorf("the variable that it names is not set, or has fewer than %d characters: "+
			"start projection with the secret in that variable", MinSecret)
	}
	return secret, nil
}

func secret(to *string) reader {
	return func(v value) error {
		*to = strings.TrimSpace(v.node.Value)
		if len(*to) < MinSecret || strings.ContainsFunc(*to, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return v.errorf("give at least %d ASCII characters with no space, such as `openssl rand -hex 24` prints", MinSecret)
		}
		return nil
	}
}

func secretVariable(to *string) reader {
	return func(v value) error {
		*to = strings.TrimSpace(v.node.Value)
		if contracts.CheckName("variable", *to) != nil {
			return v.errorf("this is no variable name: give the name alone, such as BELAY_SECRET")
		}
		return nil
	}
}

// secretSection is a section whose errors quote neither a stray value nor an
// unknown key, as one slip of the hand turns a secret into either.
func (v value) secretSection(known keys) error {
	if v.node.Kind != yaml.MappingNode || hasColonInKey(v.node) {
		return v.errorf("give `key: value` pairs, with a space after each colon")
	}
	for pair := range slices.Chunk(v.node.Content, 2) {
		if key := resolve(pair[0]); known[key.Value] == nil && key.Tag != "!!merge" {
			return value{path: v.path, line: pair[0].Line}.unknownKey(known)
		}
	}
	return v.section(known)
}

// secretList reads a list without the usual error, which would quote a URL's password or a token.
func (v value) secretList(example string, read reader) error {
	if v.node.Kind != yaml.SequenceNode {
		return v.errorf("give a list, such as %s", example)
	}
	return read(v)
}

func hasColonInKey(mapping *yaml.Node) bool {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if strings.Contains(pair[0].Value, ":") {
			return true
		}
	}
	return false
}
