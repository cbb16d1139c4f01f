package environment

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/residue"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

func TestMain(m *testing.M) {
	if sessions.Invoked() {
		os.Exit(sessions.Main()) //nolint:forbidigo // It is that program's main.
	}
	m.Run()
}

func TestANodeForgetsWhatAnEarlierReleaseLeftAndSparesTheRest(t *testing.T) {
	const earlier, users = "564e59cb-8ef1-476c-9bc5-a66a6a12ca1b", "664e59cb-8ef1-476c-9bc5-a66a6a12ca1b"
	dir := t.TempDir()
	work := map[string]config.Agent{"work": {Preset: "claude", Env: map[string]string{"CLAUDE_CONFIG_DIR": dir + "/work"}}}
	left := traces{data: dir, ref: contracts.Ref{Project: "p", Thread: "t"}, catalog: agents.NewCatalog(work, []string{"HOME=" + dir, "TMPDIR=" + dir}, dir)}
	redacted, other := sha256.Sum256([]byte("redacted")), sha256.Sum256([]byte("other"))
	digest := fmt.Sprintf("%.6x", redacted)
	for path, content := range map[string]string{
		dir + "/work/projects/a/" + earlier + ".jsonl":                    "secret",
		dir + "/work/projects/a/" + users + ".jsonl":                      "the user's",
		filepath.Join(left.attachments(""), digest, "a"):                  "secret",
		filepath.Join(left.attachments("c1"), copyName(redacted, 2), "a"): "secret",
		filepath.Join(left.attachments(""), copyName(redacted, 3), "a"):   "kept, as it was attached again",
		filepath.Join(left.attachments(""), copyName(other, 1), "a"):      "kept",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}

	require.NoError(t, left.forget(t.Context(), wire.Forget{Through: 2, Children: 1, Sessions: earlier, Attachments: digest}))
	require.Empty(t, residue.Of(t, "secret", dir))
	require.Len(t, residue.Of(t, "kept", dir), 2)
	require.NoError(t, left.erase(t.Context(), wire.Forget{}, 1))
	require.Empty(t, residue.Of(t, "kept", dir))
	require.NotEmpty(t, residue.Of(t, "the user's", dir))
}
