// Package access says who is asking over HTTP, and what they may do.
package access

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// Role is what someone may do in a project. Each includes those before it.
type Role = contracts.Role

// Nobody is the role of someone who has none.
const Nobody Role = 0

// EveryProject stands for all projects in [Principal.Roles].
const EveryProject = "*"

// Principal is a token, or a person who has signed in.
type Principal struct {
	// Name is the actor of their commands.
	Name string
	// Roles is by project.
	Roles map[string]Role
}

// Role returns their role in a project.
func (p Principal) Role(project string) Role { return max(p.Roles[project], p.Roles[EveryProject]) }

// Projects returns those that they may see: all that are named for them, and of
// the existing ones, those that EveryProject covers.
func (p Principal) Projects(existing []string) []string {
	all := slices.Concat(existing, slices.Collect(maps.Keys(p.Roles)))
	all = slices.DeleteFunc(all, func(project string) bool { return project == EveryProject || p.Role(project) == Nobody })
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

type principalKey struct{}

// With returns a context for the requests of p.
func With(ctx context.Context, p Principal) context.Context {
	return context.WithValue(ctx, principalKey{}, p)
}

// From returns who is asking. Without a sign-in, they have no role anywhere.
func From(ctx context.Context) Principal {
	p, _ := ctx.Value(principalKey{}).(Principal)
	return p
}

// LinkTTL is how long a sign-in link works.
const LinkTTL = 5 * time.Minute

// Link returns an address that signs a browser in as the holder of a token.
func Link(origin, token string) string {
	code := newSealer(digest(token)).seal(forLink, ticket{Token: token, Expires: time.Now().Add(LinkTTL)})
	return origin + "/auth/link?code=" + code
}

type token struct {
	Principal
	sealer
	digest []byte
}

type tokens []token

func newTokens(configured []config.Token) (all tokens, err error) {
	for i, c := range configured {
		t := token{Principal: Principal{Name: c.Name, Roles: map[string]Role{}}}
		if t.digest, err = c.Digest(); err != nil {
			return nil, fmt.Errorf("http.tokens[%d] (%s): %w", i, c.Name, err)
		}
		if first, taken := all.withDigest(t.digest); taken {
			return nil, fmt.Errorf("http.tokens[%d] (%s) has the same secret as %s: give each token its own",
				i, c.Name, first.Name)
		}
		t.sealer = newSealer(t.digest)
		t.give(c.Rights)
		all = append(all, t)
	}
	return all, nil
}

// give adds rights, and takes none away.
func (p Principal) give(rights config.Rights) {
	role := contracts.RoleOf(rights.Role)
	for _, project := range rights.Projects {
		p.Roles[project] = max(p.Roles[project], role)
	}
}

func digest(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// find checks the length too, which the configuration cannot do for a digest.
func (all tokens) find(secret string) (token, bool) {
	t, ok := all.withDigest(digest(secret))
	return t, ok && len(secret) >= config.MinSecret
}

func (all tokens) withDigest(digest []byte) (found token, ok bool) {
	for _, t := range all {
		if subtle.ConstantTimeCompare(t.digest, digest) == 1 {
			found, ok = t, true
		}
	}
	return found, ok
}

// open returns a ticket, and the token that it stands for if that is still configured.
func (all tokens) open(p purpose, text string) (ticket, token, bool) {
	for _, t := range all {
		if opened, ok := t.open(p, text); ok {
			holder, ok := all.find(opened.Token)
			return opened, holder, ok
		}
	}
	return ticket{}, token{}, false
}

// purpose keeps one kind of ticket from passing for another.
type purpose string

const (
	forSession purpose = "session"
	forLink    purpose = "link"
	forFlow    purpose = "flow"
)

// ticket is what a browser holds for us. It is sealed with a key that follows from
// the configuration, so every replica can open it and none has to remember it.
type ticket struct {
	Expires time.Time `json:"expires"`
	// Token is the token that was presented. The key follows from its digest, which a
	// configuration may publish, so the seal alone would prove too little.
	Token string `json:"token,omitempty"`
	// Name and Groups are what the provider said of a person.
	Name   string   `json:"name,omitempty"`
	Groups []string `json:"groups,omitempty"`
	Flow   flow     `json:"flow,omitzero"`
}

// sealer encrypts and authenticates tickets.
type sealer struct{ aead cipher.AEAD }

func newSealer(secret []byte) sealer {
	key := hmac.New(sha256.New, secret)
	key.Write([]byte("belay tickets"))
	block, _ := aes.NewCipher(key.Sum(nil))        // It fails only for a key of another size.
	aead, _ := cipher.NewGCMWithRandomNonce(block) // It fails only for another cipher.
	return sealer{aead}
}

func (s sealer) seal(p purpose, t ticket) string {
	plain, _ := json.Marshal(t)                       // Strings and a time of this era always encode.
	sealed := s.aead.Seal(nil, nil, plain, []byte(p)) // This cipher makes its own nonce.
	return base64.RawURLEncoding.EncodeToString(sealed)
}

// open returns a ticket that this sealer made for the purpose, unless it has expired.
func (s sealer) open(p purpose, text string) (t ticket, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return t, false
	}
	plain, err := s.aead.Open(nil, nil, sealed, []byte(p))
	ok = err == nil && json.Unmarshal(plain, &t) == nil && time.Now().Before(t.Expires)
	return t, ok
}
