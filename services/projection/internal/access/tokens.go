package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// LinkTTL is how long a sign-in link works.
const LinkTTL = 5 * time.Minute

// Link returns an address that signs a browser in as the holder of a token.
func Link(origin, token string) string {
	return origin + "/auth/link?code=" + newSealer(digest(token)).seal(forLink, ticket{Token: token, Expires: time.Now().Add(LinkTTL)})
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
			return nil, fmt.Errorf("http.tokens[%d] (%s) has the same secret as %s: give each token its own", i, c.Name, first.Name)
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
