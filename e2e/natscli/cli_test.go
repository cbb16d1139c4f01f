package natscli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

// patience bounds a test that would otherwise hang.
const patience = 2 * time.Minute

// cli runs the nats command against one server.
type cli struct {
	t    *testing.T
	ctx  context.Context
	path string
	env  []string
}

func findCLI(t *testing.T) string {
	t.Helper()
	for _, candidate := range []string{os.Getenv("BELAY_NATS_CLI"), "../../.tools/nats-v0.5.0/nats", "nats"} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	const reason = "the nats CLI is not installed: run `make test`, or name it in BELAY_NATS_CLI"
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
	return ""
}

// start starts Belay. The CLI has a HOME of its own, so that it knows none of the
// user's contexts, and finds belay on its PATH.
func start(t *testing.T, config string) (*harness.Deployment, *thread) {
	t.Helper()
	path := findCLI(t)
	d := harness.Start(t, harness.Options{Config: config})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	env := []string{
		"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(harness.Binary(t, "belay")),
		"NATS_URL=" + d.NATS.URL(), "NATS_TIMEOUT=30s",
		"GORACE=atexit_sleep_ms=0", // Otherwise each `belay decode` lingers for a second.
	}
	return d, &thread{cli: cli{t: t, ctx: ctx, path: path, env: env}}
}

func (c cli) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.ctx, c.path, args...)
	cmd.Env = c.env
	return cmd
}

// try returns standard output, or what a failed command complained of.
func (c cli) try(args ...string) (output string, ok bool) {
	cmd, complaint := c.command(args...), new(bytes.Buffer)
	cmd.Stderr = complaint
	out, err := cmd.Output()
	if err != nil {
		return complaint.String() + err.Error(), false
	}
	return string(out), true
}

func (c cli) run(args ...string) string {
	c.t.Helper()
	out, ok := c.try(args...)
	require.True(c.t, ok, "nats %s: %s", strings.Join(args, " "), out)
	return out
}

// read runs a command that prints JSON.
func read[T any](c cli, args ...string) (value T) {
	c.t.Helper()
	out := c.run(args...)
	require.NoError(c.t, json.Unmarshal([]byte(out), &value), "nats %s printed %q", strings.Join(args, " "), out)
	return value
}

// A subscription is a running `nats sub`.
type subscription struct {
	t     *testing.T
	lines *bufio.Scanner
	seen  []string
}

// subscribe returns once the server has the subscription. The CLI says that it
// is subscribing before it does, so the proof is a message on a later subject.
func (c cli) subscribe(subject string, flags ...string) *subscription {
	c.t.Helper()
	cmd := c.command(append([]string{"sub", subject, "probe"}, flags...)...)
	out, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context kills it.

	probes := c.command("pub", "probe", "{}", "--count", "1000", "--sleep", "100ms")
	require.NoError(c.t, probes.Start())
	defer func() { _, _ = probes.Process.Kill(), probes.Wait() }()

	s := &subscription{t: c.t, lines: bufio.NewScanner(out)}
	s.until(`Received on "probe"`)
	return s
}

// until reads on to the next line that has the text, and returns that line.
func (s *subscription) until(text string) string {
	s.t.Helper()
	for s.lines.Scan() {
		line := s.lines.Text()
		if s.seen = append(s.seen, line); strings.Contains(line, text) {
			return line
		}
	}
	require.FailNow(s.t, "nats sub never printed "+text, strings.Join(s.seen, "\n"))
	return ""
}
