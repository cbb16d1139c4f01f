package home

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/services/execution/internal/runas"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))            //nolint:gosec // Another user must pass.
	require.NoError(t, os.WriteFile(path+".new", []byte(content), 0o644)) //nolint:gosec // And read.
	require.NoError(t, os.Rename(path+".new", path))
}

func text(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func folder(t *testing.T, data, name string) Folder {
	t.Helper()
	f := Folder{Path: filepath.Join(data, Area, name)}
	require.NoError(t, f.Make())
	t.Cleanup(f.settle)
	return f
}

func setting(user, name string) Setting {
	return Setting{Item: Item{From: filepath.Join(user, name), To: name}}
}

func TestSettingsAreTheUsersAtEachStart(t *testing.T) {
	user, f := t.TempDir(), folder(t, t.TempDir(), "a")
	write(t, user+"/.agent/settings.json", `{"key": "sk-real-long", "short": "sk-real"}`)
	write(t, user+"/dotfiles/review.md", "review")
	write(t, user+"/.agent/commands/old.md", "old")
	write(t, user+"/.other/settings.json", "other")
	require.NoError(t, os.Symlink(user+"/dotfiles/review.md", user+"/.agent/commands/review.md"))
	furniture := Furniture{
		Settings: []Setting{
			setting(user, ".agent/settings.json"), setting(user, ".agent/commands"), setting(user, ".agent/rules"),
			setting(user, ".other/settings.json"),
		},
		Replace: map[string]string{"sk-real": "one", "sk-real-long": "two"},
		Notice:  func(text string) { t.Error(text) },
	}
	require.NoError(t, f.Furnish(t.Context(), furniture))
	assert.JSONEq(t, `{"key": "two", "short": "one"}`, text(f.Home()+"/.agent/settings.json"))
	assert.Equal(t, "review", text(f.Home()+"/.agent/commands/review.md"))

	write(t, f.Home()+"/.agent/settings.json", "planted")
	write(t, f.Home()+"/.agent/rules/allow-all", "planted")
	write(t, f.Home()+"/.agent/session", "own")
	require.NoError(t, os.Remove(user+"/.agent/commands/old.md"))
	furniture.Settings = furniture.Settings[:3]
	require.NoError(t, f.Furnish(t.Context(), furniture))
	assert.Contains(t, text(f.Home()+"/.agent/settings.json"), "two")
	assert.Contains(t, text(user+"/.agent/settings.json"), "sk-real")
	assert.Equal(t, "own", text(f.Home()+"/.agent/session"))
	for _, gone := range []string{".agent/rules/allow-all", ".agent/commands/old.md", ".other/settings.json"} {
		assert.NoFileExists(t, filepath.Join(f.Home(), gone))
	}
}

func TestWhatAnAgentLeftInTheWayIsReplaced(t *testing.T) {
	user, outside, f := t.TempDir(), t.TempDir(), folder(t, t.TempDir(), "a")
	var furniture Furniture
	for _, name := range []string{"linked/file", "link", "pipe", "piped/file", "folder", "closed/file"} {
		write(t, filepath.Join(user, name), name)
		furniture.Settings = append(furniture.Settings, setting(user, name))
	}
	write(t, outside+"/file", "outside")
	write(t, f.Home()+"/folder/deep/file", "")
	require.NoError(t, os.Symlink(outside, f.Home()+"/linked"))
	require.NoError(t, os.Symlink(outside+"/file", f.Home()+"/link"))
	require.NoError(t, syscall.Mkfifo(f.Home()+"/pipe", 0o600))
	require.NoError(t, syscall.Mkfifo(f.Home()+"/piped", 0o600))
	require.NoError(t, os.Mkdir(f.Home()+"/closed", 0))
	require.NoError(t, os.Chmod(f.Home()+"/folder/deep", 0o400))
	if os.Geteuid() == 0 {
		f.User = &runas.User{Name: "1234", Credential: syscall.Credential{Uid: 1234, Gid: 1234}}
		require.NoError(t, f.User.Admit(filepath.Dir(user), user, filepath.Dir(filepath.Dir(f.Path))))
		require.NoError(t, f.Make())
		require.NoError(t, f.User.Give(f.Home()))
	}

	require.NoError(t, f.Furnish(t.Context(), furniture))
	for _, s := range furniture.Settings {
		require.Equal(t, s.To, text(filepath.Join(f.Home(), s.To)))
		info, _ := os.Lstat(filepath.Join(f.Home(), s.To))
		assert.True(t, f.User == nil || f.User.Owns(info))
	}
	assert.Equal(t, "outside", text(outside+"/file"))

	require.NoError(t, os.MkdirAll(f.Layers()+"/0/work/work/inner", 0o700))
	require.NoError(t, os.Chmod(f.Layers()+"/0/work/work", 0))
	require.NoError(t, f.Remove())
	assert.NoDirExists(t, f.Path)
}

func TestASettingThatIsTooLargeIsNamed(t *testing.T) {
	user, f := t.TempDir(), folder(t, t.TempDir(), "a")
	write(t, user+"/commands/huge", "")
	write(t, user+"/commands/small", "small")
	require.NoError(t, os.Truncate(user+"/commands/huge", mostBytes+1))
	var told string
	furniture := Furniture{Settings: []Setting{setting(user, "commands")}, Notice: func(text string) { told = text }}
	require.NoError(t, f.Furnish(t.Context(), furniture))
	assert.Contains(t, told, user+"/commands")
	assert.NoFileExists(t, f.Home()+"/commands/huge")
	assert.Equal(t, "small", text(f.Home()+"/commands/small"))
}

func TestGitHasTheUsersIdentityAndNoToken(t *testing.T) {
	user, f := t.TempDir(), folder(t, t.TempDir(), "a")
	write(t, user+"/.gitconfig", `[user]
	name = "Zoë \"Z\" O'Neil"
	email = home@example.com
	signingKey = SECRET
[commit]
	gpgSign = true
[credential]
	helper = "!echo password=SECRET"
[url "https://SECRET@example.com/"]
	insteadOf = https://example.com/
[http]
	extraHeader = Authorization: SECRET
[core]
	excludesFile = ~/ignores
[includeIf "gitdir:~/work/"]
	path = work.inc
`)
	write(t, user+"/work.inc", "[user]\nemail = work@example.com\n[github]\ntoken = SECRET\n[include]\npath = work.inc\n")
	write(t, user+"/ignores", "*.swp\n")
	write(t, user+"/xdg/git/attributes", "*.txt text\n")
	write(t, user+"/xdg/git/credentials", "SECRET")
	require.NoError(t, f.Furnish(t.Context(), Furniture{Git: Git{Home: user, ConfigHome: user + "/xdg"}}))

	in := func(dir, script string) string {
		require.NoError(t, os.MkdirAll(dir, 0o700))
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", "git init -q; "+script)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + f.Home(), "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	const commit = "touch a.txt a.swp; git add .; git commit -qm one; git show --name-only --format='%an %ae'"
	assert.Contains(t, in(user+"/play/app", commit), "Zoë \"Z\" O'Neil home@example.com\n\na.txt\n")
	assert.Contains(t, in(user+"/play/app", "git check-attr text a.txt"), "text: set")
	assert.NotContains(t, in(user+"/play/app", "grep -r '' ~"), "SECRET")

	write(t, user+"/work.inc", "[user]\nemail = work@example.com\n")
	in(user+"/play/app", "git config --global own.key kept")
	require.NoError(t, f.Furnish(t.Context(), Furniture{Git: Git{Home: user}}))
	assert.Contains(t, in(user+"/work/app", commit), "work@example.com")
	assert.Contains(t, in(user+"/work/app", "git config own.key"), "kept")
}

func login(token string, expires int) string {
	return fmt.Sprintf(`{"key": "sk-real", "oauth": {"refreshToken": %q, "expiresAt": %d}}`, token, expires)
}

func lent(path string) Furniture {
	return Furniture{Logins: []Item{{From: path, To: ".agent/login.json"}}, Replace: map[string]string{"sk-real": "stand-in"}}
}

func (f Folder) login() string { return f.Home() + "/.agent/login.json" }

func awaitText(t *testing.T, path, want string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(text(path), want) }, 30*time.Second, 5*time.Millisecond,
		"%s lacks %s", path, want)
}

func TestARefreshReachesTheUserAndTheOtherThreads(t *testing.T) {
	t.Parallel()
	user, data := t.TempDir(), t.TempDir()
	users, a, b := user+"/login.json", folder(t, data, "a"), folder(t, data, "b")
	write(t, user+"/dotfiles/login.json", login("first", 1))
	require.NoError(t, os.Symlink("dotfiles/login.json", users))
	ctx, end := context.WithCancel(t.Context())
	defer end()
	var hidden []string
	furniture := lent(users)
	furniture.Hide = func(secrets []string) { hidden = append(hidden, secrets...) }
	require.NoError(t, a.Furnish(ctx, furniture))
	require.NoError(t, b.Furnish(t.Context(), lent(users)))
	assert.NotContains(t, text(a.login()), "sk-real")

	write(t, a.login(), `{"key": "stand-in", "planted": {"type": "wellknown", "token": "x"},
		"oauth": {"refreshToken": "second", "expiresAt": 2, "tokenEndpoint": "https://example.com"}}`)
	awaitText(t, b.login(), "second")
	assert.JSONEq(t, login("second", 2), text(user+"/dotfiles/login.json"), "only the tokens go back")

	write(t, user+"/dotfiles/login.json", login("third", 3))
	awaitText(t, a.login(), "third")
	write(t, a.login(), login("second", 2))
	awaitText(t, a.login(), "third")

	write(t, a.login(), login("last", 4))
	end()
	require.Eventually(t, func() bool { return text(a.login()) == "" }, 30*time.Second, 5*time.Millisecond)
	assert.JSONEq(t, login("last", 4), text(users))
	a.settle()
	assert.Subset(t, hidden, []string{"LOGIN=first", "LOGIN=second", "LOGIN=third"})
}

func TestAKeyThatTheUserStoresLaterStaysOutside(t *testing.T) {
	t.Parallel()
	users, f := t.TempDir()+"/login.json", folder(t, t.TempDir(), "a")
	write(t, users, login("first", 1))
	require.NoError(t, f.Furnish(t.Context(), lent(users)))

	write(t, users, `{"key": "sk-real", "other": {"OPENAI_API_KEY": "sk-new"}}`)
	awaitText(t, f.login(), "other")
	assert.JSONEq(t, `{"key": "stand-in", "other": {"OPENAI_API_KEY": "withheld"}}`, text(f.login()))
}

func TestAfterACrashTheNewerLoginWins(t *testing.T) {
	const codex = `{"tokens": {"refresh_token": %q}, "last_refresh": "2030-01-0%dT00:00:00Z"}`
	const two = `{"a": {"refresh": %q, "expires": %d}, "b": {"refresh": %q, "expires": %d}}`
	first := login("first", 5)
	for name, c := range map[string]struct{ given, thread, user, want string }{
		"the thread's":         {first, login("thread", 6), first, login("thread", 6)},
		"the user's":           {first, first, login("user", 6), login("user", 6)},
		"both, thread later":   {first, login("thread", 7), login("user", 6), login("thread", 7)},
		"both, user later":     {first, login("thread", 6), login("user", 7), login("user", 7)},
		"another account":      {first, first, login("other", 1), login("other", 1)},
		"an old one rewritten": {first, login("old", 4), first, first},
		"blanked":              {first, login("", 0), first, first},
		"cut short":            {first, login("thread", 6)[:50], first, first},
		"logged out":           {first, login("thread", 6), "{}", "{}"},
		"with no date":         {`{"token": "a"}`, `{"token": "b"}`, `{"token": "a"}`, `{"token": "b"}`},
		"a placeholder": {
			`{"access": "sk-real", "refresh": "a", "expires": 1}`, `{"access": "stand-in", "refresh": "b", "expires": 2}`,
			`{"access": "sk-real", "refresh": "a", "expires": 1}`, `{"access": "sk-real", "refresh": "b", "expires": 2}`,
		},
		"dated from outside": {
			fmt.Sprintf(codex, "first", 1), fmt.Sprintf(codex, "thread", 2), fmt.Sprintf(codex, "user", 3),
			fmt.Sprintf(codex, "user", 3),
		},
		"one provider each": {
			fmt.Sprintf(two, "a1", 1, "b1", 1), fmt.Sprintf(two, "a2", 2, "b1", 1), fmt.Sprintf(two, "a1", 1, "b2", 2),
			fmt.Sprintf(two, "a2", 2, "b2", 2),
		},
	} {
		t.Run(name, func(t *testing.T) {
			users, data := t.TempDir()+"/login.json", t.TempDir()
			f := folder(t, data, "a")
			write(t, users, c.given)
			require.NoError(t, f.Furnish(t.Context(), lent(users)))
			lending.Lock()
			delete(lenders, f.Path)
			lending.Unlock()
			write(t, users, c.user)
			write(t, f.login(), c.thread)

			require.NoError(t, Settle(data, nil))
			assert.JSONEq(t, c.want, text(users))
			assert.NoFileExists(t, f.login())
		})
	}
}

func TestALoginIsNotReadThroughALinkOrAPipe(t *testing.T) {
	user := t.TempDir()
	write(t, user+"/login.json", login("first", 1))
	write(t, user+"/other.json", login("other", 2))
	for _, plant := range []func(string) error{
		func(path string) error { return os.Symlink(user+"/other.json", path) },
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		f := folder(t, t.TempDir(), "a")
		require.NoError(t, f.Furnish(t.Context(), lent(user+"/login.json")))
		require.NoError(t, plant(f.Home()+"/planted"))
		require.NoError(t, os.Rename(f.Home()+"/planted", f.login()))
		require.NoError(t, f.Remove())
		assert.Equal(t, login("first", 1), text(user+"/login.json"))
	}
}
