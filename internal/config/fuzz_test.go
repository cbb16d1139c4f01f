package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"
)

// A file is refused with one plain line that gives the place, or means the same
// with the line ends of Windows.
func FuzzLoad(f *testing.F) {
	f.Add("http: {listen: \":80\", url: http://a, tokens: [{name: a, token_env: A, role: admin, projects: [a]}]}\n")
	f.Add("agents:\n  mine: {command: [a, 007], env: {A: no}, pass_env: [B]}\nnats: {replicas: 3}\nlimits: {cost: 1.5}\n")
	f.Add("execution:\n  node: n\n  workspace_roots: [/srv]\n  idle_timeout: 1d 12h\n")
	f.Add("execution: {repositories: [/srv/*, {url: 'a@b:c/**', setup: make}]}\nretention: {archive_after: 30d}\n")
	f.Add("approval:\n  rules:\n    - &r {decision: allow, command: go test *}\n    - {<<: *r, decision: deny}\n    - {decision: deny, path: '**/.env'}\n")
	f.Add("approval: {webhooks: [{url: 'https://example.com/a', secret_env: S, events: [run.ended]}]}\n---\n")
	f.Add("agents: {\"a\\e[2J\": {b: 1}}\n\tc: d")
	file := filepath.Join(f.TempDir(), "belay.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		load := func(text string) (Config, error) {
			require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
			return Load(file)
		}
		cfg, err := load(text)
		if err != nil {
			require.Regexp(t, `belay\.yaml: line \d+`, err.Error())
			require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
			return
		}
		require.Positive(t, cfg.NATS.Replicas)
		require.Positive(t, cfg.Execution.NodeTTL)
		if isUTF8 := strings.ToValidUTF8(text, "") == text; isUTF8 && !strings.Contains(text, "\r") {
			windows, err := load(strings.ReplaceAll(text, "\n", "\r\n"))
			require.NoError(t, err)
			require.Equal(t, cfg, windows)
		}
	})
}

// Days are all that is added to Go's durations.
func FuzzDuration(f *testing.F) {
	for _, typed := range []string{"1h30m", "1.5 s", "7d", "1d 12h", "1 0s", "106752d", "-1d"} {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		d, ok := parseDuration(typed)
		if want, err := time.ParseDuration(typed); err == nil {
			require.True(t, ok)
			require.Equal(t, want, d)
		}
		if longer, fits := parseDuration("2d" + typed); ok && fits && typed != "0" {
			require.Equal(t, d+48*time.Hour, longer)
		}
	})
}

// A pattern's words, quoted again, are the same pattern.
func FuzzCommandPattern(f *testing.F) {
	for _, pattern := range []string{"go test *", `A=1 'a b' "c"\*`, "ls {a,b}", "echo $'\\t' ~", "a; b"} {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		p, err := ParseCommand(pattern)
		if err != nil {
			return
		}
		line := "env"
		for _, word := range p.Words {
			quoted, err := syntax.Quote(word, syntax.LangBash)
			require.NoError(t, err)
			line += " " + quoted
		}
		again, err := ParseCommand(line)
		require.NoError(t, err, line)
		require.Equal(t, append([]string{"env"}, p.Words...), again.Words, line)
	})
}
