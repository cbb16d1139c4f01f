package scenarios

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/pkg/client"
)

func TestAWorkspaceMustLieUnderARoot(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	at := func(name string) string { return base + "/" + name }
	for _, dir := range []string{"code/app", "code-private"} {
		require.NoError(t, os.MkdirAll(at(dir), 0o700))
	}
	require.NoError(t, os.Symlink(at("code-private"), at("code/exit")))
	require.NoError(t, os.Symlink(at("code/app"), at("entrance")))
	d, _ := start(t, harness.Options{Config: fmt.Sprintf("execution: {workspace_roots: [%q]}", at("code"))})
	threadIn := func(dir string) *harness.Thread {
		thread := d.Thread(client.NewID(), "puppet")
		thread.Setup.Workspace.Dir = at(dir)
		return thread
	}

	for dir, cause := range map[string]string{
		"code-private": "workspace_roots", "code/../code-private": "workspace_roots", "code/exit": "workspace_roots", "code/missing": "create it",
	} {
		thread := threadIn(dir)
		thread.Send("hello")
		require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, cause, dir)
		requireHeld(t, thread, contracts.StatusIdle, "hello")
	}
	require.Empty(t, d.Puppet.Processes())

	for _, dir := range []string{"code/app", "entrance"} {
		turn := converse(t, d, threadIn(dir), "r1", "hello")
		require.Equal(t, at("code/app"), turn.Dir)
		require.Contains(t, string(turn.Await("session/new").Params), fmt.Sprintf(`"cwd":%q`, turn.Dir))
	}
}

func TestByDefaultEachThreadHasAnEmptyFolderAndNoOther(t *testing.T) {
	d, thread := start(t, harness.Options{})
	first := converse(t, d, thread, "r1", "hello")
	require.Empty(t, filesIn(t, first.Dir))
	require.NoError(t, os.WriteFile(filepath.Join(first.Dir, "notes"), nil, 0o600))
	require.Empty(t, filesIn(t, converse(t, d, d.Thread("Main", "puppet"), "r1", "hello").Dir))

	chooser := d.Thread("chooser", "puppet")
	chooser.Setup.Workspace.Dir = first.Dir
	chooser.Send("hello")
	require.Contains(t, chooser.RequireEnd("r1", contracts.RunFailed).Error, "workspace_roots")
}

func filesIn(t *testing.T, dir string) []os.DirEntry {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	return entries
}

func TestAnAgentGetsOnlyTheVariablesThatAreMeantForIt(t *testing.T) {
	d, thread := start(t, harness.Options{
		Config:  "agents: {puppet: {env: {LEVEL: high}, pass_env: [MY_KEY, UNSET]}}",
		NodeEnv: []string{"MY_KEY=for the agent", "OTHER_KEY=for the node", "USER=ann", "LANG=C.UTF-8"},
	})
	env := map[string]string{}
	for _, pair := range begin(d, thread, "hello").Env {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	want := []string{"HOME", "LANG", harness.MarkVariable, "LEVEL", "MY_KEY", "PATH", "TMPDIR", "USER"}
	ofSandbox := "BELAY_PATH GIT_CONFIG_PARAMETERS JAVA_TOOL_OPTIONS NODE_USE_ENV_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"
	want = slices.Sorted(slices.Values(append(want, strings.Fields(ofSandbox)...)))
	require.Equal(t, want, slices.Sorted(maps.Keys(env)))
	require.Equal(t, "for the agent", env["MY_KEY"])
	require.Equal(t, "high", env["LEVEL"])
}

const (
	image = "\x89PNG\r\n\x1a\n and its pixels"
	notes = "some notes"
)

// sendFiles returns the blocks in which the agent gets the image and the notes.
func sendFiles(t *testing.T, traits puppet.Traits) (imageBlock, notesBlock puppet.Block) {
	t.Helper()
	d, thread := start(t, harness.Options{Puppet: traits})
	send := &contracts.Send{Text: "look"}
	for _, file := range [][2]string{{"screenshot", image}, {"../my notes.txt", notes}} {
		attachment, err := d.Client.Attach(t.Context(), thread.Thread, file[0], strings.NewReader(file[1]))
		require.NoError(t, err)
		send.Attachments = append(send.Attachments, attachment)
	}
	thread.Do(send)
	turn := d.Puppet.Turn()
	require.Len(t, turn.Content, 3)
	require.Equal(t, "look", turn.Text())
	require.Empty(t, filesIn(t, turn.Dir), "attachments stay out of the workspace")

	missing := thread.Try(&contracts.Send{Attachments: []contracts.Attachment{{Object: "never-stored"}}})
	require.Equal(t, contracts.CodeNotFound, missing.Code)
	return turn.Content[1], turn.Content[2]
}

func TestAttachmentsAreEmbeddedForAnAgentThatTakesThem(t *testing.T) {
	imageBlock, notesBlock := sendFiles(t, puppet.Traits{Images: true, EmbeddedContext: true})
	require.Equal(t, puppet.Block{Type: "image", MimeType: "image/png", Data: base64.StdEncoding.EncodeToString([]byte(image))}, imageBlock)
	require.Equal(t, "resource", notesBlock.Type)
	require.Equal(t, notes, notesBlock.Resource.Text)
}

func TestAttachmentsAreLinkedForAnyOtherAgent(t *testing.T) {
	imageBlock, notesBlock := sendFiles(t, puppet.Traits{})
	require.Equal(t, "my notes.txt", notesBlock.Name)
	for want, block := range map[string]puppet.Block{image: imageBlock, notes: notesBlock} {
		require.Equal(t, "resource_link", block.Type)
		link, err := url.Parse(block.URI)
		require.NoError(t, err)
		content, err := os.ReadFile(link.Path)
		require.NoError(t, err)
		require.Equal(t, want, string(content))
	}
}
