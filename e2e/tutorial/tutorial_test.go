package tutorial

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestTheTutorialShowsWhatItsCommandsPrint(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	require.NoError(t, err)
	steps := stepsIn(string(page))
	require.Greater(t, len(steps), 1)
	require.Equal(t, "belay up", steps[0].command)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	reader := newReader(t)
	require.Regexp(t, pattern(steps[0].shown), reader.up(ctx, t, len(steps[0].shown)))

	second := reader.open(ctx, t, "sh")
	for _, step := range steps[1:] {
		printed, status := second.enter(t, step.command)
		require.Equal(t, "0", status, "$ %s\n%s", step.command, printed)
		require.Regexp(t, pattern(step.shown), printed, "$ %s", step.command)
	}
	printed, status := second.enter(t, "belay verify")
	require.Equal(t, "0", status, printed)
}

func TestOnlyIdsTimesAndNamesMayDiffer(t *testing.T) {
	shown := pattern([]string{"10:52:37 r1  message bcxkg2dwc72v from ada", "…", "run completed"})
	for printed, same := range map[string]bool{
		"23:00:01 r1 message aaaaaaaaaaaa from root\nrun completed\n":            true,
		"23:00:01 r1 message aaaaaaaaaaaa from root\none\ntwo\nrun completed\n":  true,
		"23:00:01 r2 message aaaaaaaaaaaa from root\nrun completed\n":            false,
		"23:00:01 r1 message aaaaaaaaaaaa from root\nrun failed\n":               false,
		"23:00:01 r1 message aaaaaaaaaaaa from root\nrun completed\nand more\n":  false,
		"a warning\n23:00:01 r1 message aaaaaaaaaaaa from root\nrun completed\n": false,
	} {
		assert.Equal(t, same, shown.MatchString(printed), printed)
	}
}

// A step is a line that starts with "$ " in a console block, and the output under it.
type step struct {
	command string
	shown   []string
}

func stepsIn(page string) (steps []step) {
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)\n```").FindAllStringSubmatch(page, -1) {
		for _, text := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			lines := strings.Split(text, "\n")
			steps = append(steps, step{command: lines[0], shown: lines[1:]})
		}
	}
	return steps
}

// varying has the words that differ from one reader to the next: how the page writes
// each, and what it may be.
var varying = []struct{ shown, printed string }{
	{`^\d\d:\d\d:\d\d$`, `\d\d:\d\d:\d\d`},
	{`^\d{4}-\d\d-\d\d$`, `\d{4}-\d\d-\d\d`},
	{`^0s$`, `\d+[sm]`},
	{`^5ca0ea204820\.$`, `[0-9a-f]{12}\.`},
	{`^[a-z0-9]{12}$`, `[a-z0-9]{12}`},
	{`^127\.0\.0\.1:4222,$`, `127\.0\.0\.1:\d+,`},
	{`^(ada|laptop)$`, `\S+`},
	{`^namespace\)$`, `(namespace|subreaper|process_group)\)`},
}

// pattern matches the output that the lines stand for. A line of "…" is any lines, and
// the width of a gap is free, as a table's columns follow their contents.
func pattern(shown []string) *regexp.Regexp {
	var lines strings.Builder
	for _, line := range shown {
		if line == "…" {
			lines.WriteString(`(.*\n)*`)
			continue
		}
		words := strings.Fields(line)
		for i, word := range words {
			words[i] = wordPattern(word)
		}
		lines.WriteString(` *` + strings.Join(words, ` +`) + `\n`)
	}
	return regexp.MustCompile(`^` + lines.String() + `\n*$`)
}

func wordPattern(word string) string {
	for _, v := range varying {
		if regexp.MustCompile(v.shown).MatchString(word) {
			return v.printed
		}
	}
	return strings.Replace(regexp.QuoteMeta(word), "/home/ada", `\S+`, 1)
}

// A reader has an empty home, a name for git, and Belay and the nats CLI on the PATH.
type reader struct {
	home string
	env  []string
}

func newReader(t *testing.T) reader {
	t.Helper()
	home := t.TempDir()
	identity := "[user]\nname = Ada\nemail = ada@example.com\n"
	require.NoError(t, os.WriteFile(filepath.Join(home, ".gitconfig"), []byte(identity), 0o600))
	path := []string{filepath.Dir(harness.Binary(t, "belay")), filepath.Dir(natsCLI(t)), os.Getenv("PATH")}
	return reader{home: home, env: []string{
		"HOME=" + home, "PATH=" + strings.Join(path, ":"), "NATS_TIMEOUT=30s",
		"GORACE=atexit_sleep_ms=0", // Otherwise each command lingers for a second.
	}}
}

func natsCLI(t *testing.T) string {
	t.Helper()
	for _, candidate := range []string{os.Getenv("BELAY_NATS_CLI"), "../../.tools/nats-v0.5.0/nats", "nats"} {
		if path, err := exec.LookPath(candidate); err == nil {
			path, err = filepath.Abs(path)
			require.NoError(t, err)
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

// up starts Belay on free ports, and returns the first lines that it prints.
func (r reader) up(ctx context.Context, t *testing.T, lines int) (printed string) {
	t.Helper()
	first := r.open(ctx, t, "sh", "-c", "exec belay up --port 0 --http-port 0 2>&1")
	for range lines {
		require.True(t, first.screen.Scan(), "belay up ended after:\n%s", printed)
		printed += first.screen.Text() + "\n"
	}
	return printed
}

// A terminal is a program that runs until the test ends.
type terminal struct {
	keyboard *bufio.Writer
	screen   *bufio.Scanner
}

func (r reader) open(ctx context.Context, t *testing.T, program string, args ...string) terminal {
	t.Helper()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = r.home, r.env
	// The signal goes to the program's own group, so that it also ends a command that hangs.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context signals it.
	return terminal{keyboard: bufio.NewWriter(in), screen: bufio.NewScanner(out)}
}

// enter has the terminal's shell run a command, and returns its output and exit status.
func (term terminal) enter(t *testing.T, command string) (printed, status string) {
	t.Helper()
	const mark = "the command exited with "
	_, err := term.keyboard.WriteString("{ " + command + "\n} </dev/null 2>&1; echo " + mark + "$?\n")
	require.NoError(t, err)
	require.NoError(t, term.keyboard.Flush())
	for term.screen.Scan() {
		text, status, ended := strings.Cut(term.screen.Text(), mark)
		if ended {
			return printed + text, status
		}
		printed += text + "\n"
	}
	require.FailNow(t, "the command did not end", "$ %s\n%s", command, printed)
	return "", ""
}
