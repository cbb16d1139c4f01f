package config

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// Roles are in rising order: each includes those before it.
var Roles = []string{"viewer", "sender", "approver", "admin"}

// Rights are one of Roles, in some projects. The project * stands for all.
type Rights struct {
	Role     string   `yaml:"role"`
	Projects []string `yaml:"projects"`
}

// Token admits whoever holds it. Of Token, TokenEnv and TokenSHA256, one is set.
type Token struct {
	// Name is the actor of the token's commands.
	Name        string `yaml:"name"`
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
	if v.node.Kind != yaml.SequenceNode {
		return v.errorf("give a list, such as %s", example)
	}
	return list(&h.Tokens, example, func(t *Token) reader { return t.read })(v)
}

func (t *Token) read(v value) error {
	err := v.secretSection(keys{
		"name":         t.readName,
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

func (t *Token) readName(v value) error {
	if err := trimmed(&t.Name)(v); err != nil {
		return err
	}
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

func trimmed(to *string) reader {
	return func(v value) error {
		err := text(to)(v)
		*to = strings.TrimSpace(*to)
		return err
	}
}

func exactlyOne(choices ...string) bool {
	given := 0
	for _, choice := range choices {
		if choice != "" {
			given++
		}
	}
	return given == 1
}
