package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// WebhookEvents are the types of event that a receiver can be told of.
var WebhookEvents = []string{"request.pending", "run.ended"}

// Webhook is a receiver of notifications. Its URL may hold credentials, so no
// error quotes that or the secret.
type Webhook struct {
	URL string `yaml:"url"`
	// Secret signs what is sent. SecretEnv names a variable that holds it instead.
	Secret    string `yaml:"secret,omitempty"`
	SecretEnv string `yaml:"secret_env,omitempty"`
	// Events and Projects narrow what is sent. Empty means all.
	Events   []string `yaml:"events,omitempty"`
	Projects []string `yaml:"projects,omitempty"`
}

// Address identifies the receiver: it is the URL without a user and a password.
func (w Webhook) Address() string {
	u, err := url.Parse(w.URL)
	if err != nil {
		return ""
	}
	u.User = nil
	return u.String()
}

// Key returns the key for signing. Load does not look at SecretEnv, because only
// the approval service needs to have that variable.
func (w Webhook) Key() ([]byte, error) {
	if w.SecretEnv == "" {
		return decodeSecret(w.Secret)
	}
	secret := os.Getenv(w.SecretEnv)
	if secret == "" {
		return nil, fmt.Errorf("%s is not set: start the approval service with the secret in that variable", w.SecretEnv)
	}
	key, err := decodeSecret(secret)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", w.SecretEnv, err)
	}
	return key, nil
}

const secretPrefix = "whsec_"

func decodeSecret(secret string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), secretPrefix))
	if err != nil || len(key) == 0 {
		return nil, errors.New("the secret is not base64: make one with `echo whsec_$(openssl rand -base64 32)`")
	}
	return key, nil
}

func (a *Approval) readWebhooks(v value) error {
	const example = "[{url: https://example.com/belay, secret_env: BELAY_WEBHOOK_SECRET}]"
	if v.node.Kind != yaml.SequenceNode {
		return v.errorf("give a list, such as %s", example)
	}
	lines := map[string]int{}
	return list(&a.Webhooks, example, func(w *Webhook) reader {
		return func(v value) error {
			if err := w.read(v); err != nil {
				return err
			}
			if first, repeated := lines[w.Address()]; repeated {
				return v.errorf("the receiver on line %d has the same url: join the two, or tell them apart with a ?query", first)
			}
			lines[w.Address()] = v.line
			return nil
		}
	})(v)
}

func (w *Webhook) read(v value) error {
	// Without a space after its colon, a secret becomes part of a key, which the
	// usual error would quote.
	if v.node.Kind != yaml.MappingNode || hasColonInKey(v.node) {
		return v.errorf("give `url: …`, and `secret: …` or `secret_env: …`, with a space after each colon")
	}
	err := v.section(keys{
		"url":        w.readURL,
		"secret":     w.readSecret,
		"secret_env": w.readSecretEnv,
		"events":     filter(&w.Events, "[request.pending]", func(to *string) reader { return oneOf(to, WebhookEvents...) }),
		"projects":   filter(&w.Projects, "[web, api]", func(to *string) reader { return name(to, "project") }),
	})
	switch {
	case err != nil:
		return err
	case w.URL == "":
		return v.errorf("the receiver has no `url`: give one that starts with https:// or http://")
	case (w.Secret == "") == (w.SecretEnv == ""):
		return v.errorf("give the receiver either a `secret` or a `secret_env`")
	}
	return nil
}

func hasColonInKey(mapping *yaml.Node) bool {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if strings.Contains(pair[0].Value, ":") {
			return true
		}
	}
	return false
}

func (w *Webhook) readURL(v value) error {
	w.URL = strings.TrimSpace(v.node.Value)
	if u, err := url.Parse(w.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return v.errorf("this is no web address: give one such as https://example.com/belay")
	}
	return nil
}

func (w *Webhook) readSecret(v value) error {
	w.Secret = v.node.Value
	if _, err := decodeSecret(w.Secret); err != nil {
		return v.errorf("%v", err)
	}
	return nil
}

func (w *Webhook) readSecretEnv(v value) error {
	w.SecretEnv = v.node.Value
	if strings.HasPrefix(w.SecretEnv, secretPrefix) || contracts.CheckName("variable", w.SecretEnv) != nil {
		return v.errorf("this is no variable name: give the name alone, such as BELAY_WEBHOOK_SECRET, or use `secret`")
	}
	return nil
}

// filter refuses an empty list, which reads as "none" and would mean "all".
func filter(to *[]string, example string, item func(*string) reader) reader {
	return func(v value) error {
		if err := list(to, example, item)(v); err != nil {
			return err
		}
		if len(*to) == 0 || slices.Contains(*to, "") {
			return v.errorf("the list or one of its items is empty: give one such as %s, or leave the key out for all", example)
		}
		return nil
	}
}
