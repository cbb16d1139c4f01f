package agents

import (
	"cmp"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// Layouts says where any agent of the catalog keeps its sessions, even if its program is gone.
func (c *Catalog) Layouts() (layouts []sessions.Layout) {
	for _, name := range c.names() {
		p, _ := presetOf(c.agents[name]) // An entry that cannot start has no sessions.
		layout := p.layout(agentEnvironment(c.node, c.agents[name], p.variables))
		if !slices.ContainsFunc(layouts, func(other sessions.Layout) bool { return reflect.DeepEqual(other, layout) }) {
			layouts = append(layouts, layout)
		}
	}
	return layouts
}

func (p preset) layout(env environment) sessions.Layout {
	if p.sessions == nil {
		return sessions.Layout{}
	}
	return p.sessions(env)
}

func claudeSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{
		{
			Path: env.folder("CLAUDE_CONFIG_DIR", ".claude"),
			Files: []string{
				"projects/*/{id}", "projects/*/{id}.*", "debug/{id}.txt", "file-history/{id}", "image-cache/{id}",
				"session-env/{id}", "tasks/{id}", "todos/{id}-*",
			},
			Named: map[string]string{"slug": "plans/{id}.md"},
		},
		// Images, and the output of background commands.
		{Path: cmp.Or(env["CLAUDE_CODE_TMPDIR"], env["TMPDIR"], "/tmp"), Files: []string{"claude-*/*/{id}"}},
	}}
}

func codexSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: `[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`, Folders: []sessions.Folder{{
		Path:      env.folder("CODEX_HOME", ".codex"),
		Files:     []string{"sessions/*/*/*/rollout-*-{id}.jsonl*", "archived_sessions/rollout-*-{id}.jsonl*", "shell_snapshots/{id}.*"},
		Databases: []string{"*.sqlite"},
	}}}
}

func geminiSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{{
		Path: filepath.Join(env.folder("GEMINI_CLI_HOME", ""), ".gemini", "tmp"),
		Files: []string{
			"*/chats/session-*-{short}.json*", "*/chats/{id}", "*/{id}", "*/logs/session-{id}.jsonl", "*/tool-outputs/session-{id}",
		},
	}}}
}

func opencodeSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: `ses_\w{26}`, Folders: []sessions.Folder{{
		Path:      filepath.Join(env.folder("XDG_DATA_HOME", ".local/share"), "opencode"),
		Files:     []string{"storage/session_diff/{id}.json"},
		Databases: []string{"opencode*.db"},
		Aside:     map[string]string{"outputPath": "tool-output/{id}"},
	}}}
}

func qwenSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{{
		Path:  env.folder("QWEN_HOME", ".qwen"),
		Files: []string{"projects/*/chats/{id}.*", "debug/{id}.txt", "file-history/{id}", "plans/{id}.md", "todos/{id}.json"},
		Aside: map[string]string{"outputFiles": "tmp/*/{id}"},
	}}}
}
