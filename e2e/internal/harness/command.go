package harness

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/auth"
)

// Command is a belay command that has no terminal, as in a script.
type Command struct {
	tb     testing.TB
	cmd    *exec.Cmd
	stdout bytes.Buffer
	stderr *bufio.Reader
	said   string
}

// Belay starts a belay command against the deployment, as its admin and with text piped
// to it. One that outlasts Patience is killed.
func (d *Deployment) Belay(tb testing.TB, stdin string, args ...string) *Command {
	tb.Helper()
	program := Binary(tb, "belay")
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	tb.Cleanup(cancel)
	c := &Command{tb: tb, cmd: exec.CommandContext(ctx, program, args...)}
	c.cmd.Env = []string{"NATS_URL=" + d.NATS.URL(), "HOME=" + tb.TempDir(), "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	if d.Creds != "" {
		c.cmd.Env = append(c.cmd.Env, "NATS_CREDS="+d.Creds.Creds(auth.Admin))
	}
	c.cmd.Stdin, c.cmd.Stdout = strings.NewReader(stdin), &c.stdout
	stderr, err := c.cmd.StderrPipe()
	require.NoError(tb, err)
	require.NoError(tb, c.cmd.Start())
	c.stderr = bufio.NewReader(stderr)
	return c
}

// AwaitNote waits for the next line on stderr that has a text.
func (c *Command) AwaitNote(text string) {
	c.tb.Helper()
	for line := ""; !strings.Contains(line, text); {
		var err error
		line, err = c.stderr.ReadString('\n')
		c.said += line
		require.NoError(c.tb, err, "%q is not in:\n%s", text, c.said)
	}
}

// RequireExit waits for the end, and returns stdout and stderr.
func (c *Command) RequireExit(code int) (stdout, stderr string) {
	c.tb.Helper()
	rest, _ := io.ReadAll(c.stderr)
	_ = c.cmd.Wait() // The exit code tells.
	stdout, stderr = c.stdout.String(), c.said+string(rest)
	require.Equal(c.tb, code, c.cmd.ProcessState.ExitCode(), "%s%s", stdout, stderr)
	return stdout, stderr
}
