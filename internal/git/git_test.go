//go:build unix

package git

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheGivenSettingsCount(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, Rewrite(filepath.Join(home, ".gitconfig"), "[user]\nname = Home\n"))
	t.Setenv("GIT_CONFIG_PARAMETERS", "'user.name=Inherited'")
	r := Runner{Dir: home, Env: []string{"HOME=" + home}}
	name, err := r.Output(t.Context(), "config", "--default=nobody", "user.name")
	require.NoError(t, err)
	assert.Equal(t, "nobody", name)

	r.UserConfig = true
	name, err = r.Output(t.Context(), "config", "user.name")
	require.NoError(t, err)
	assert.Equal(t, "Home", name)
}

func TestARepositorysMonitorDoesNotRun(t *testing.T) {
	r := Runner{Dir: t.TempDir()}
	require.NoError(t, r.Run(t.Context(), "init"))
	require.NoError(t, r.Run(t.Context(), "config", "core.fsmonitor", "touch ran; false"))
	require.NoError(t, r.Run(t.Context(), "status"))
	assert.NoFileExists(t, filepath.Join(r.Dir, "ran"))
}

func TestErrors(t *testing.T) {
	r := Runner{Dir: t.TempDir()}
	assert.ErrorContains(t, r.Run(t.Context(), "ls-remote", "ext::true"), "git ls-remote: fatal: transport 'ext' not allowed")

	var said tail
	fmt.Fprintf(&said, "https://me:%s@example.com\nfatal: no https://me:secret@example.com/a\n", strings.Repeat("secret", 1000))
	assert.Equal(t, "fatal: no https://example.com/a", said.String())

	t.Setenv("PATH", r.Dir)
	assert.ErrorIs(t, r.Run(t.Context(), "version"), ErrMissing)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Pipe reads until no process has git's output open, so it returns only if the child is dead.
func TestCancellingKillsGitsChildren(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	started := writerFunc(func(p []byte) (int, error) {
		cancel()
		return len(p), nil
	})
	err := Runner{Dir: t.TempDir()}.Pipe(ctx, started, "", "-c", "alias.hang=!sleep 600 & echo started; wait", "hang")
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAFailedWriterEndsGit(t *testing.T) {
	closed := writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })
	err := Runner{Dir: t.TempDir()}.Pipe(t.Context(), closed, "", "-c", "alias.talk=!yes", "talk")
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}
