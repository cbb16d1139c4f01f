package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// MinSecret is the least length of a token or a client secret.
const MinSecret = 20

// secretFrom returns the secret that is in the file, or else in the variable.
func secretFrom(literal, variable string) (string, error) {
	if variable == "" {
		return literal, nil
	}
	secret := strings.TrimSpace(os.Getenv(variable))
	if len(secret) < MinSecret {
		return "", fmt.Errorf("the variable that it names is not set, or has fewer than %d characters: start projection with the secret in that variable", MinSecret)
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
