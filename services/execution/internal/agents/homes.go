package agents

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// furnishers say what each preset's agent needs of its user's HOME, and of an earlier session. They name
// what it may have, and not what it may not, as each version of an agent keeps its history in new places.
var furnishers = map[string]func(furnisher){
	"claude": furnishClaude, "codex": furnishCodex, "gemini": furnishGemini, "opencode": furnishOpencode,
	"qwen": furnishQwen,
}

// userFolders are the variables that say where the user's files are. A thread has those at the usual places.
var userFolders = []string{
	"CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "CODEX_HOME", "CODEX_SQLITE_HOME", "GEMINI_CLI_HOME", "QWEN_HOME",
	"QWEN_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR",
}

// moveIn gives a finished launch the thread's HOME in place of the user's.
func (d *draft) moveIn(preset string, node environment) {
	d.Furniture.Git = node.git()
	if furnish := furnishers[preset]; furnish != nil {
		furnish(furnisher{draft: d, from: d.env.folder("", "")})
	}
	for _, name := range userFolders {
		delete(d.env, name)
	}
	d.env["HOME"] = d.sandbox.Home
}

func (env environment) git() home.Git {
	return home.Git{Home: env.folder("", ""), ConfigHome: env["XDG_CONFIG_HOME"], Global: env["GIT_CONFIG_GLOBAL"]}
}

// UsersGit says where the user of a node with that environment has git's settings.
func UsersGit(node []string) home.Git { return parseEnvironment(node).git() }

// A furnisher adds files of one folder of the user's, which the thread has at to.
type furnisher struct {
	*draft
	from, to string
}

// in returns the furnisher of a folder that is at name in HOME, unless a variable says otherwise.
func (f furnisher) in(variable, name string) furnisher {
	return furnisher{f.draft, f.env.folder(variable, name), name}
}

func (f furnisher) below(name string) furnisher {
	return furnisher{f.draft, filepath.Join(f.from, name), filepath.Join(f.to, name)}
}

func (f furnisher) item(name string) home.Item {
	return home.Item{From: filepath.Join(f.from, name), To: filepath.Join(f.to, name)}
}

// names lists the folder. One that cannot be read has none.
func (f furnisher) names() (names []string) {
	entries, _ := os.ReadDir(f.from)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// copy adds settings. A name that begins with a star stands for all that end so.
func (f furnisher) copy(names ...string) {
	for _, name := range names {
		if suffix, all := strings.CutPrefix(name, "*"); all {
			f.copyIf(func(name string) bool { return strings.HasSuffix(name, suffix) })
		} else {
			f.Furniture.Settings = append(f.Furniture.Settings, home.Setting{Item: f.item(name)})
		}
	}
}

func (f furnisher) copyIf(wanted func(name string) bool) {
	for _, name := range f.names() {
		if wanted(name) {
			f.Furniture.Settings = append(f.Furniture.Settings, home.Setting{Item: f.item(name)})
		}
	}
}

func (f furnisher) lend(logins ...string) {
	for _, name := range logins {
		f.Furniture.Logins = append(f.Furniture.Logins, f.item(name))
	}
}

// show adds those of some large folders that exist.
func (f furnisher) show(names ...string) {
	for _, name := range names {
		item := f.item(name)
		item.From = disk.Resolved(item.From)
		if exists, _ := disk.IsFolder(item.From); exists {
			f.Furniture.Folders = append(f.Furniture.Folders, item)
		}
	}
}

// showEach is show for folders of skills or extensions. People link those in from elsewhere, and
// such a link would lead nowhere in the sandbox.
func (f furnisher) showEach(names ...string) {
	for _, name := range names {
		inner := f.below(name)
		entries, _ := os.ReadDir(inner.from) // As in names.
		if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Type() == os.ModeSymlink }) {
			f.show(name)
			continue
		}
		inner.show(slices.DeleteFunc(inner.names(), func(name string) bool { return name == ".git" })...)
		inner.copyIf(func(name string) bool {
			info, err := os.Stat(filepath.Join(inner.from, name))
			return err == nil && info.Mode().IsRegular()
		})
	}
}

// repoint has a variable that names something of the user's name the thread's copy, at to.
func (f furnisher) repoint(variable, to string) (_ furnisher, set bool) {
	from := f.env[variable]
	if !filepath.IsAbs(from) { // A relative one is in the workspace.
		return f, false
	}
	f.env[variable] = filepath.Join(f.sandbox.Home, to)
	return furnisher{f.draft, from, to}, true
}

func furnishClaude(f furnisher) {
	own := f.in("CLAUDE_CONFIG_DIR", ".claude")
	// CLAUDE.md may import the notes beside it, and apiKeyHelper name a script.
	own.copy("settings.json", "*.md", "*.sh", "agents", "commands", "output-styles", "rules", "workflows")
	own.lend(".credentials.json")
	own.showEach("skills")
	own.below("plugins").copy("*.json")
	own.below("plugins").show("cache", "marketplaces", "repos")
	f.Carry = sessions.Carry{
		Home: own.to, Slug: dashed,
		Files: []string{"projects/{dir}/{id}.jsonl", "tasks/{id}", "todos/{id}-*", "projects/{dir}/{id}"},
	}
	// Otherwise a turn can end before the session's file has it.
	f.env["CLAUDE_CODE_EAGER_FLUSH"] = "1"
	state := home.Item{From: filepath.Join(f.env.folder("CLAUDE_CONFIG_DIR", ""), ".claude.json"), To: ".claude.json"}
	f.Furniture.Settings = append(f.Furniture.Settings, home.Setting{Item: state, Pick: pickClaudeState})
}

// dashed is the name that Claude and Qwen Code make of a path. They count as JavaScript does.
func dashed(path string) string {
	var name []byte
	for _, unit := range utf16.Encode([]rune(path)) {
		if unit >= utf8.RuneSelf || !unicode.IsLetter(rune(unit)) && !unicode.IsDigit(rune(unit)) {
			unit = '-'
		}
		name = utf8.AppendRune(name, rune(unit))
	}
	return string(name)
}

// pickClaudeState takes the account and the MCP servers from a file that also has the history of every project.
func pickClaudeState(content []byte, dir string) ([]byte, error) {
	pick := func(content []byte, keys ...string) (map[string]json.RawMessage, error) {
		object, err := parseObject(content)
		maps.DeleteFunc(object, func(key string, _ json.RawMessage) bool { return !slices.Contains(keys, key) })
		return object, err
	}
	state, err := pick(content, "oauthAccount", "primaryApiKey", "customApiKeyResponses", "userID", "env", "mcpServers",
		"hasCompletedOnboarding", "hasAvailableSubscription", "autoCompactEnabled", "projects")
	projects, _ := pick(state["projects"], dir) // What is no object has none.
	delete(state, "projects")
	if own, ok := projects[dir]; ok {
		servers, _ := pick(own, "mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers",
			"hasTrustDialogAccepted", "hasClaudeMdExternalIncludesApproved")
		state["projects"], _ = json.Marshal(map[string]any{dir: servers}) // It came from JSON.
	}
	picked, _ := json.Marshal(state)
	return picked, err
}

func furnishCodex(f furnisher) {
	own := f.in("CODEX_HOME", ".codex")
	own.copy("config.toml", "*.config.toml", "*.md", ".env", "hooks.json", "hooks", "agents", "prompts", "rules")
	own.lend("auth.json", ".credentials.json")
	f.Carry = sessions.Carry{Home: own.to, Files: []string{"sessions/*/*/*/rollout-*-{id}.jsonl"}}
	own.showEach("skills")
	f.below(".agents").showEach("skills")
}

func furnishGemini(f furnisher) {
	base := f.in("GEMINI_CLI_HOME", "")
	own := base.below(".gemini")
	own.copy("settings.json", "*.md", ".env", "agents", "commands", "hooks", "policies", "acknowledgments",
		"trusted_hooks.json", "mcp-server-enablement.json", "mcp-oauth-tokens.json", "gemini-credentials.json",
		"google_accounts.json", "installation_id")
	own.lend("oauth_creds.json")
	own.showEach("skills", "extensions")
	own.show("bin", "tmp/bin")
	base.below(".agents").showEach("skills")
	const cloudLogin = ".config/gcloud/application_default_credentials.json"
	if key, set := f.repoint("GOOGLE_APPLICATION_CREDENTIALS", cloudLogin); set {
		key.copy("")
	} else if cmp.Or(f.env["GOOGLE_GENAI_USE_VERTEXAI"], "false") != "false" && f.env["GOOGLE_API_KEY"] == "" {
		f.copy(cloudLogin)
	}
	f.Plans = filepath.Join(f.sandbox.Home, own.to, "tmp")
	f.Carry = sessions.Carry{
		Home: own.to + "/tmp",
		Files: []string{
			"{dir}/chats/session-*-{short}.json*", "{dir}/{id}", "{dir}/chats/{id}", "{dir}/tool-outputs/session-{id}",
		},
		Slug: func(workspace string) string {
			words := strings.FieldsFunc(dashed(strings.ToLower(filepath.Base(workspace))), func(r rune) bool { return r == '-' })
			return cmp.Or(strings.Join(words, "-"), "project")
		},
	}
}

func furnishQwen(f furnisher) {
	own := f.in("QWEN_HOME", ".qwen")
	own.copy("settings.json", "*.md", ".env", "agents", "commands", "output-styles", "rules", "workflows",
		"mcp-oauth-tokens.json", "installation_id")
	own.lend("oauth_creds.json")
	own.showEach("skills", "extensions")
	own.show("extension-store")
	f.Carry = sessions.Carry{
		Home: own.to, Slug: dashed,
		Files: []string{"projects/{dir}/chats/{id}.jsonl", "plans/{id}.md", "todos/{id}.json"},
	}
	f.below(".agents").showEach("skills")
}

func furnishOpencode(f furnisher) {
	// Such a folder has only settings, which may name any file in it.
	settings := func(dir furnisher) {
		dir.copyIf(func(name string) bool {
			return !slices.Contains([]string{".git", "node_modules", "skill", "skills"}, name)
		})
		dir.show("node_modules")
		dir.showEach("skill", "skills")
	}
	settings(f.in("XDG_CONFIG_HOME", ".config").below("opencode"))
	if dir, set := f.repoint("OPENCODE_CONFIG_DIR", ".config/opencode-dir"); set {
		settings(dir)
	}
	if file, set := f.repoint("OPENCODE_CONFIG", ".config/opencode-file/"+filepath.Base(f.env["OPENCODE_CONFIG"])); set {
		file.copy("")
	}
	data := f.in("XDG_DATA_HOME", ".local/share").below("opencode")
	data.lend("auth.json", "mcp-auth.json")
	data.show("bin")
	f.Carry = sessions.Carry{Home: data.to, Database: "opencode*.db", Rows: map[string]string{
		"migration": "TRUE", "data_migration": "TRUE", "__drizzle_migrations": "TRUE",
		"project":       "id IN (SELECT project_id FROM session WHERE id = :id)",
		"session_share": "FALSE", // It has the secret for the session's public page.
	}}
	f.in("XDG_CACHE_HOME", ".cache").show("opencode")
	// The model that the user chose last is the default.
	f.in("XDG_STATE_HOME", ".local/state").copy("opencode/model.json")
	// It reads other agents' instructions and skills too.
	f.copy(".claude/CLAUDE.md")
	f.showEach(".claude/skills", ".agents/skills")
}
