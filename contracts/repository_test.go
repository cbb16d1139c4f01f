package contracts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkWorkspace(t *testing.T, w Workspace) *Refusal {
	t.Helper()
	_, no := ParseCommand(VerbSend, marshal(t, JSON, &Send{Text: "hi", Setup: Setup{Workspace: w}}))
	return no
}

func TestTheFormsOfARepository(t *testing.T) {
	const form, login = "give a URL such as", "has a user or a password"
	for _, repo := range []string{
		"/srv/git/app.git", "/srv/my app", "/srv/a:b@c", "file:///srv/app", " https://example.com/team/app.git\r\n",
		"http://example.com:8080/app", "https://example.com:8443/@team/app", "git://example.com/app", "https://[::1]:8443/@team/app",
		"ssh://git@example.com:2222/team/app.git", "ssh://example.com/~ada/app", "ssh://git@[2001:db8::1]/app",
		"git@example.com:team/app.git", "git@example.com:/srv/app", "builder:app", "git@[2001:db8::1]:team/app",
	} {
		assert.Nil(t, checkWorkspace(t, Workspace{Repo: repo}), repo)
	}
	for want, repos := range map[string][]string{
		form: {
			"app", "./app", "~/app", "example.com/team/app", `C:\src\app`, "C:/src/app", "file://app", "https://example.com", "https:///app",
			"--upload-pack=date", "-u", "ssh://-oProxyCommand=date/app", "ssh://git@-oProxyCommand=date/app", "ssh://-l@example.com/app",
			"-oProxyCommand=date:app", "git@example.com:-app", "ssh://[-oProxyCommand=date]/app",
			"ext::sh -c date", "fd::3", "hg::/srv/app", "ftp://example.com/app", "HTTPS://example.com/app",
			"git clone https://example.com/app", "<https://example.com/app>", "/srv/a\nb", "/srv/a\x00", "/srv/app\u200b", "/" + strings.Repeat("a", MaxPath),
		},
		login: {
			"https://hunter2@example.com/app", "https://ada:hunter2@example.com/app", "HTTPS://hunter2@example.com/app",
			"https://ada:hunter2%@example.com/app", "https://ada:hunter2/x@example.com/app", "https://ada:hunter2#@example.com/app",
			"ssh://ada:hunter2@example.com/app", "ada:hunter2@example.com:app", "git clone https://hunter2@example.com/app",
		},
	} {
		for _, repo := range repos {
			no := checkWorkspace(t, Workspace{Repo: repo})
			require.NotNil(t, no, repo)
			assert.Contains(t, no.Detail, want, repo)
			assert.NotContains(t, no.Detail, "hunter2")
		}
	}
}

func TestTheFormsOfARef(t *testing.T) {
	for _, ref := range []string{"", " main\n", "HEAD", "feature/a-b", "v1.2.3", "refs/pull/7/head", "1a77787", "café", "a@b"} {
		assert.Nil(t, checkWorkspace(t, Workspace{Repo: "/srv/app", Ref: ref}), ref)
	}
	for _, ref := range []string{
		"-b", "--upload-pack=date", "+main", "main:other", "main~1", "main^{tree}", "a..b", "main@{1}", "@", "a b", "a\nb", "a\x7f", "a\u00a0b",
		"a*", "a?", "a[", `a\b`, "/a", "a/", "a//b", ".a", "a/.b", "a.", "a.lock", "a.lock/b", strings.Repeat("a", MaxLabel+1),
	} {
		no := checkWorkspace(t, Workspace{Repo: "/srv/app", Ref: ref})
		require.NotNil(t, no, ref)
		assert.Contains(t, no.Detail, "workspace.ref", ref)
	}
}

func TestAWorkspaceIsOfOneKind(t *testing.T) {
	assert.ErrorContains(t, checkWorkspace(t, Workspace{Ref: "main"}), `needs a "repo"`)
	assert.ErrorContains(t, checkWorkspace(t, Workspace{Dir: "/srv", Repo: "/srv/app"}), "give a folder to work in, or a repository")
}
