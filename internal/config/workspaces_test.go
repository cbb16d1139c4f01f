package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMistakesAboutWorkspacesNameTheRemedy(t *testing.T) {
	const list = "execution:\n  repositories:\n  - "
	for _, c := range []struct{ text, want string }{
		{"execution:\n  repositories: /srv/app.git", "line 2: execution.repositories: give a list, such as"},
		{list + "app.git", `line 3: execution.repositories[0]: the url is "app.git": give a URL such as`},
		{list + "example.com/team/*", "give a URL such as"},
		{list + "https://*/team/app", "give a URL such as"},
		{list + "ext::sh -c date", "give a URL such as"},
		{list + "'*'", "give a URL such as"},
		{list + "/srv/**/app.git", "give ** only at the end"},
		{list + "/srv/my–app", "give it with plain hyphens"},
		{list + "url:/srv/app.git", "put a space after `url:`"},
		{list + "{url:/srv/app.git}", "with a space after the colon"},
		{list, "the entry has no `url`"},
		{list + "{setup: make}", "the entry has no `url`"},
		{list + "{url: /srv/app, setup: [make, deps]}", "setup: found a list: give text"},
		{list + "{url: /srv/app, pass_env: [A]}", "pass_env is for the `setup` command"},
		{list + "{url: /srv/app, ref: main}", "unknown key: use one of pass_env, setup, url"},
		{list + "/srv/app\n  - {url: /srv/app, setup: make}", "line 4: execution.repositories[1]: the entry on line 3 matches first"},
		{list + "'**'\n  - {url: /srv/app, setup: make}", "the entry on line 3 matches first"},
		{"execution:\n  checkout_timeout: 0", "give a duration of at least 1ms"},
		{"execution:\n  max_checkpoint: 100", "give a size with a unit"},
		{"retention:\n  delete_after: 30", `line 2: retention.delete_after: found "30": give a duration with a unit`},
		{"retention:\n  delete_after: 6M", "give months as days"},
		{"retention:\n  archive_after: -1d", "give a duration"},
		{"retention:\n  delete_after: 7d\n  archive_after: 30d", "line 1: retention: delete_after is below archive_after"},
	} {
		_, err := load(t, c.text)
		assert.ErrorContains(t, err, c.want, c.text)
	}
}

func TestNoErrorQuotesARepositorysPassword(t *testing.T) {
	const url = "https://ada:hunter2@example.com/app.git" //nolint:gosec // It is made up.
	for _, repositories := range []string{url, "[" + url + "]", "[{url: " + url + "}]", "[{url:" + url + "}]"} {
		_, err := load(t, "execution:\n  repositories: "+repositories)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEitherAgeMayStandAlone(t *testing.T) {
	for _, text := range []string{"retention: {archive_after: 30d}", "retention: {delete_after: 30m0s}", "retention: {archive_after: 1d, delete_after: 0}"} {
		got, err := load(t, text)
		require.NoError(t, err, text)
		assert.NotZero(t, got.Retention, text)
	}
}
