package agents

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

var gemini = preset{
	program: "gemini",
	npm:     "@google/gemini-cli@0.72.0",
	variables: []string{
		"GEMINI_API_KEY", "GEMINI_CLI_HOME", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
		"GOOGLE_CLOUD_LOCATION", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GEMINI_BASE_URL",
		"GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_VERTEX_BASE_URL",
	},
	login:  "Set GEMINI_API_KEY in the node's environment, or run `gemini` once as the node's user and sign in.",
	finish: finishGemini,
}

// geminiPolicy is given as an administrator's, which outranks the user's own
// policies and lists of allowed tools.
const geminiPolicy = `[[rule]]
toolName = ["run_shell_command", "write_file", "replace"]
decision = "ask_user"
priority = 999

# A subagent's request for permission is not sent over ACP, so its turn would hang.
[[rule]]
toolName = "invoke_agent"
decision = "deny"
priority = 999
`

func finishGemini(d *draft) error {
	policy, err := filepath.Abs(filepath.Join(d.dir, "gemini-policy.toml"))
	if err == nil {
		err = replaceFile(policy, geminiPolicy)
	}
	if err != nil {
		return fmt.Errorf("write the policy that makes Gemini ask: %w", err)
	}
	d.Args = append(d.Args, "--acp", "--approval-mode=default", "--skip-trust", "--admin-policy="+policy)
	d.FilesHideImages = true
	if d.model != "" {
		d.Args = append(d.Args, "--model="+d.model)
	}
	return nil
}

// replaceFile writes by renaming, because an agent that is starting meanwhile
// would take a half-written policy for an empty one.
func replaceFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".policy-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(content)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
