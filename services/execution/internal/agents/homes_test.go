package agents

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/services/execution/internal/home"
)

// furnished returns what a thread's HOME has, copied or shown, of a user who has the files.
func furnished(t *testing.T, preset string, files map[string]string, environ ...string) (Launch, map[string]string) {
	t.Helper()
	user, folder := t.TempDir(), home.Folder{Path: t.TempDir()}
	for name, content := range files {
		path := filepath.Join(user, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, linked := strings.CutPrefix(content, "-> "); linked {
			require.NoError(t, os.Symlink(target, path))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	environ = strings.Fields(strings.ReplaceAll(strings.Join(append(environ, "HOME=~"), " "), "~", user))
	launch, err := catalogWith(t, nil, environ...).Launch(preset, Options{Sandbox: &Sandbox{Home: "/inside", Proxy: "http://127.0.0.1:1"}})
	require.NoError(t, err)
	assert.Contains(t, launch.Env, "HOME=/inside")
	assert.NotContains(t, strings.Join(launch.Env, " "), user)

	launch.Furniture.Dir = "/src/app"
	require.NoError(t, folder.Make())
	require.NoError(t, folder.Furnish(t.Context(), launch.Furniture))
	has := map[string]string{}
	for _, item := range append(launch.Furniture.Folders, home.Item{From: folder.Home()}) {
		require.NoError(t, fs.WalkDir(os.DirFS(item.From), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(filepath.Join(item.From, name))
				has[filepath.Join(item.To, name)] = string(content)
			}
			return err
		}))
	}
	require.NoError(t, folder.Remove())
	for _, profile := range []string{".profile", ".zprofile"} { // These are Belay's, not the user's.
		require.Contains(t, has[profile], home.PathVariable)
		delete(has, profile)
	}
	return launch, has
}

func TestAThreadHasItsAgentsSettingsAndLoginAndNoHistory(t *testing.T) {
	wanted := map[string][]string{
		"claude": {
			".claude/settings.json", ".claude/CLAUDE.md", ".claude/commands/a.md", ".claude/skills/a/SKILL.md",
			".claude/plugins/cache/a", ".claude/plugins/installed_plugins.json", ".claude/.credentials.json",
		},
		"codex":  {".codex/config.toml", ".codex/AGENTS.md", ".codex/auth.json", ".codex/rules/a.rules"},
		"gemini": {".gemini/settings.json", ".gemini/GEMINI.md", ".gemini/oauth_creds.json", ".gemini/extensions/a/b"},
		"qwen":   {".qwen/settings.json", ".qwen/QWEN.md", ".qwen/oauth_creds.json"},
		"opencode": {
			".config/opencode/opencode.json", ".config/opencode/node_modules/a", ".local/share/opencode/auth.json",
			".claude/CLAUDE.md", ".claude/skills/a/SKILL.md",
		},
		"shell": {},
	}
	files := map[string]string{}
	for _, names := range wanted {
		for _, name := range names {
			files[name] = "{}"
		}
	}
	files[".codex/config.toml"] = ""
	for _, private := range []string{
		".ssh/id_ed25519", ".claude/history.jsonl", ".claude/projects/a/b.jsonl", ".claude/plugins/data/a",
		".codex/history.jsonl", ".codex/sessions/a", ".codex/state_5.sqlite", ".gemini/tmp/a/chats/b", ".qwen/projects/a",
		".local/share/opencode/opencode.db", ".local/state/opencode/prompt-history.jsonl", ".config/gh/hosts.yml",
	} {
		files[private] = "private"
	}
	files[".config/git/ignore"] = "*.swp"
	for preset, names := range wanted {
		_, has := furnished(t, preset, files)
		for _, name := range append(names, ".config/git/ignore") {
			assert.Contains(t, has, name, preset)
			delete(has, name)
		}
		assert.Empty(t, has, preset)
	}
}

func TestVariablesSayWhereTheUsersSettingsAre(t *testing.T) {
	for _, c := range [][4]string{
		{"claude", "CLAUDE_CONFIG_DIR=~/x", "x/settings.json", ".claude/settings.json"},
		{"claude", "CLAUDE_CONFIG_DIR=~/x", "x/.claude.json", ".claude.json"},
		{"codex", "CODEX_HOME=~/x", "x/auth.json", ".codex/auth.json"},
		{"gemini", "GEMINI_CLI_HOME=~/x", "x/.gemini/settings.json", ".gemini/settings.json"},
		{"gemini", "GOOGLE_APPLICATION_CREDENTIALS=~/key", "key", ".config/gcloud/application_default_credentials.json"},
		{"qwen", "QWEN_HOME=~/x", "x/settings.json", ".qwen/settings.json"},
		{"opencode", "XDG_CONFIG_HOME=~/x", "x/opencode/opencode.json", ".config/opencode/opencode.json"},
		{"opencode", "XDG_DATA_HOME=~/x", "x/opencode/auth.json", ".local/share/opencode/auth.json"},
		{"opencode", "OPENCODE_CONFIG_DIR=~/x", "x/agents/a.md", ".config/opencode-dir/agents/a.md"},
		{"opencode", "OPENCODE_CONFIG=~/x.jsonc", "x.jsonc", ".config/opencode-file/x.jsonc"},
	} {
		launch, has := furnished(t, c[0], map[string]string{c[2]: "{}"}, c[1])
		assert.Equal(t, map[string]string{c[3]: "{}"}, has, c[1])
		if c[0] == "gemini" {
			assert.Equal(t, "/inside/.gemini/tmp", launch.Plans)
		}
	}
}

func TestClaudesStateLosesTheOtherProjects(t *testing.T) {
	_, has := furnished(t, "claude", map[string]string{
		".claude.json": `{"oauthAccount": {"a": 1}, "mcpServers": {"b": {}}, "githubRepoPaths": {"c": 1}, "projects": {
			"/src/app": {"mcpServers": {"d": {}}, "history": ["e"]}, "/src/other": {"mcpServers": {"f": {}}}}}`,
		".claude/skills/linked": "-> ../../elsewhere/linked", "elsewhere/linked/SKILL.md": "linked",
	})
	assert.JSONEq(t, `{"oauthAccount": {"a": 1}, "mcpServers": {"b": {}}, "projects": {"/src/app": {"mcpServers": {"d": {}}}}}`,
		has[".claude.json"])
	assert.Equal(t, "linked", has[".claude/skills/linked/SKILL.md"])
}
