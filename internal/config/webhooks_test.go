package config_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func loadWebhooks(t *testing.T, yaml string) ([]config.Webhook, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "belay.yaml")
	require.NoError(t, os.WriteFile(path, []byte("approval:\n  webhooks: "+yaml), 0o600))
	cfg, err := config.Load(path)
	return cfg.Approval.Webhooks, err
}

func TestWebhooksAreRead(t *testing.T) {
	hooks, err := loadWebhooks(t, `[
    {url: "https://u:p@a.test/in", secret: whsec_a2V5, events: [Run.Ended], projects: [web]},
    {url: "http://b.test", secret_env: HOOK_SECRET}]`)
	require.NoError(t, err)
	assert.Equal(t, "https://a.test/in", hooks[0].Address())
	assert.Equal(t, []string{"run.ended"}, hooks[0].Events)
	assert.Equal(t, []string{"web"}, hooks[0].Projects)

	t.Setenv("HOOK_SECRET", "a2V5\n")
	for _, hook := range hooks {
		key, err := hook.Key()
		require.NoError(t, err)
		assert.Equal(t, "key", string(key))
	}
}

func TestBadWebhooksAreRefusedWithoutQuotingSecrets(t *testing.T) {
	const good = `url: "https://a.test/hush", secret: hush`
	for yaml, want := range map[string]string{
		`https://a.test/hush`:                               "give a list",
		`["https://a.test/hush"]`:                           "give `url: …`",
		`[{url: "https://a.test", secret:hush}]`:            "a space after each colon",
		`[{secret: hush}]`:                                  "no `url`",
		`[{url: "ftp://u:hush@a.test", secret: hush}]`:      "no web address",
		`[{url: "https:///hush", secret: hush}]`:            "no web address",
		`[{url: "https://a.test"}]`:                         "either a `secret` or a `secret_env`",
		`[{url: "https://a.test", secret: hush!}]`:          "not base64",
		`[{url: "https://a.test", secret_env: whsec_hush}]`: "no variable name",
		`[{` + good + `, secret_env: S}]`:                   "either a `secret` or a `secret_env`",
		`[{` + good + `, events: [run.started]}]`:           "one of request.pending, run.ended",
		`[{` + good + `, events: []}]`:                      "leave the key out for all",
		`[{` + good + `, projects: ["*"]}]`:                 "no project name",
		`[{` + good + `}, {` + good + `}]`:                  "the same url",
	} {
		_, err := loadWebhooks(t, yaml)
		require.ErrorContains(t, err, want, yaml)
		assert.ErrorContains(t, err, "line 2: approval.webhooks", yaml)
		assert.NotContains(t, err.Error(), "hush", yaml)
	}
}
