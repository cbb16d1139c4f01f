package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/follow"
)

// allowingAll starts a Belay that asks no one, and returns a client of it.
func (d desk) allowingAll() *client.Client {
	d.Helper()
	config := "approval: {default: allow}\nagents: {asker: {command: [asker]}}"
	require.NoError(d, os.WriteFile(filepath.Join(d.dir, "belay.yaml"), []byte(config), 0o600))
	require.NoError(d, os.Mkdir(filepath.Join(d.dir, "work"), 0o700))
	d.start("", "up", "--port=0", "--http-port=0", "--config=belay.yaml").expect("Belay is up")
	return d.connect()
}

func (d desk) natsURL() string {
	d.Helper()
	var env map[string]string
	require.NoError(d, json.Unmarshal([]byte(d.belay("env", "--json")), &env))
	return env["NATS_URL"]
}

func (d desk) connect() *client.Client {
	d.Helper()
	c, err := client.Connect(d.natsURL(), contracts.DefaultProject)
	require.NoError(d, err)
	d.Cleanup(c.Close)
	return c
}

func lastResult(t *testing.T, stdout []byte) (last follow.Result) {
	t.Helper()
	lines := bytes.Split(bytes.TrimSpace(stdout), []byte("\n"))
	require.NoError(t, json.Unmarshal(lines[len(lines)-1], &last), "%s", stdout)
	require.Equal(t, "result", last.Type)
	return last
}

// readUntil takes lines up to one that has the text.
func readUntil(t *testing.T, lines *bufio.Reader, text string) {
	t.Helper()
	for line := ""; !strings.Contains(line, text); {
		var err error
		line, err = lines.ReadString('\n')
		require.NoError(t, err, "no line has %q", text)
	}
}

func kill(t *testing.T, cmd *exec.Cmd, signals ...syscall.Signal) {
	t.Helper()
	for _, s := range signals {
		require.NoError(t, cmd.Process.Signal(s))
	}
}

func requireAtRest(t *testing.T, c *client.Client, name string) {
	t.Helper()
	thread, err := c.Get(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, contracts.StatusIdle, thread.Status)
	require.Equal(t, contracts.RunStopped, thread.LastOutcome)
	require.Empty(t, thread.Queue)
}

func TestNoSignalLosesItsStop(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	c := d.allowingAll()
	const term, hup, interrupt = syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT
	bursts := [][]syscall.Signal{{term, term}, {term, hup}, {interrupt, term, hup, interrupt, term}, {syscall.SIGQUIT}}
	for i := range 24 {
		name, moment := fmt.Sprint("t", i), []string{"sent", `"run.started"`, `"begun\n"`}[i%3]
		live, err := c.Conn().SubscribeSync(contracts.LiveSubject(contracts.Ref{Project: c.Project(), Thread: name}))
		require.NoError(t, err)
		require.NoError(t, c.Conn().Flush())
		run := d.command("run", "--json", "--agent=shell", "--dir=work", "--thread="+name, "echo begun; sleep 600")
		stdout, err := run.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, run.Start())
		lines := bufio.NewReader(stdout)
		if moment == "sent" { // The commit is out before its receipt.
			_, err = live.NextMsgWithContext(t.Context())
			require.NoError(t, err)
		} else {
			readUntil(t, lines, moment)
		}
		kill(t, run, bursts[i%len(bursts)]...)
		rest, err := io.ReadAll(lines)
		require.NoError(t, err)
		require.EqualError(t, run.Wait(), "exit status 4", "%s", rest)
		require.Equal(t, "stopped", lastResult(t, rest).Outcome)
		requireAtRest(t, c, name)
	}

	t.Run("the reader has gone", func(t *testing.T) {
		for name, pipe := range map[string]func(*exec.Cmd) (io.ReadCloser, error){"out": (*exec.Cmd).StdoutPipe, "err": (*exec.Cmd).StderrPipe} {
			run := d.command("run", "--agent=shell", "--dir=work", "--thread="+name, "echo begun; sleep 600")
			reader, err := pipe(run)
			require.NoError(t, err)
			require.NoError(t, reader.Close())
			require.EqualError(t, run.Run(), "exit status 4")
			requireAtRest(t, c, name)
		}
	})

	t.Run("the reader has stalled", func(t *testing.T) {
		run := d.command("run", "--agent=shell", "--dir=work", "--thread=stalled", "yes | head -c 300000; echo all out; sleep 600")
		stdout, err := run.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, run.Start())
		readUntil(t, bufio.NewReader(stdout), "y")
		for e, err := range c.Watch(t.Context(), "stalled", 0) {
			require.NoError(t, err)
			if said, ok := e.Data.(*contracts.AgentText); ok && strings.Contains(said.Text, "all out") {
				kill(t, run, term)
			}
			if e.Type == "stop.settled" {
				break
			}
		}
		requireAtRest(t, c, "stalled")
		_, _ = io.Copy(io.Discard, stdout)
		require.EqualError(t, run.Wait(), "exit status 4")
	})
}

// With no dispatch, the message is stored and its receipt never comes.
func TestAStopFollowsAMessageThatIsInFlight(t *testing.T) {
	t.Parallel()
	url := natstest.Server(t)
	b := natstest.Bus(t, url)
	commands, err := b.Conn.SubscribeSync("belay.cmd.>")
	require.NoError(t, err)
	require.NoError(t, b.Conn.Flush())

	var stdout bytes.Buffer
	run := newDesk(t).command("run", "--json", "--agent=shell", "--thread=t", "--timeout=2s", "sleep 600")
	run.Env, run.Stdout = append(run.Env, "NATS_URL="+url), &stdout
	require.NoError(t, run.Start())
	_, err = commands.NextMsgWithContext(t.Context())
	require.NoError(t, err)
	exited := make(chan error, 1)
	go func() { exited <- run.Wait() }()
	for again := time.Tick(10 * time.Millisecond); err == nil; {
		select {
		case <-again:
			_ = run.Process.Signal(syscall.SIGTERM)
		case err = <-exited:
		}
	}
	stored, err := b.Subjects(t.Context(), contracts.StreamInbox, "belay.inbox.*.*.default.t.stop")
	require.NoError(t, err)
	require.Len(t, stored, 1)
	require.Contains(t, lastResult(t, stdout.Bytes()).Error.Hint, "That is the Stop")
}

func TestASignalDuringStartUpSendsNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	require.NoError(t, syscall.Mkfifo(filepath.Join(d.dir, "config"), 0o600))
	run := d.command("run", "--json", "--agent=shell", "--config=config", "sleep 600")
	var stdout bytes.Buffer
	run.Stdout = &stdout
	require.NoError(t, run.Start())
	config, err := os.OpenFile(filepath.Join(d.dir, "config"), os.O_WRONLY, 0) // This waits for the reader.
	require.NoError(t, err)
	kill(t, run, syscall.SIGTERM, syscall.SIGHUP)
	require.NoError(t, config.Close())

	require.EqualError(t, run.Wait(), "exit status 130")
	require.Equal(t, "interrupted", lastResult(t, stdout.Bytes()).Outcome)
	require.EqualError(t, d.command("nodes").Run(), "exit status 6", "a Belay is left running")
}

func TestAStdinThatStaysSilent(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	c := d.allowingAll()
	start := func(args ...string) (run *exec.Cmd, stdin io.WriteCloser, stdout *bytes.Buffer, stderr *bufio.Reader) {
		run, stdout = d.command(append([]string{"run", "--agent=asker", "--dir=work"}, args...)...), new(bytes.Buffer)
		run.Stdout = stdout
		stdin, err := run.StdinPipe()
		require.NoError(t, err)
		said, err := run.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, run.Start())
		return run, stdin, stdout, bufio.NewReader(said)
	}
	open, _, openOut, openErr := start("hello")
	slow, slowIn, slowOut, slowErr := start("--stdin=text", "hello")
	signalled, _, signalledOut, signalledErr := start("--json", "--thread=never", "-")
	late, _, lateOut, _ := start("--json", "--stdin=text", "--max-time=1s", "--thread=never", "hello")

	// Here, a slow program has the pipe as its stdout.
	piped, pipe, pipedOut, pipedErr := start("hello")
	cat := exec.CommandContext(t.Context(), "cat")
	cat.Stdout = pipe.(*os.File)
	catIn, err := cat.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, errors.Join(cat.Start(), pipe.Close()))
	readUntil(t, pipedErr, "Waiting for text on stdin")
	fmt.Fprint(catIn, "the slow log")
	require.NoError(t, errors.Join(catIn.Close(), cat.Wait(), piped.Wait()))
	require.Contains(t, pipedOut.String(), "the slow log")

	readUntil(t, openErr, "Nothing came on stdin")
	require.NoError(t, open.Wait())
	require.Equal(t, "hello\n", openOut.String())

	readUntil(t, slowErr, "Reading stdin until it ends")
	fmt.Fprint(slowIn, "at last")
	require.NoError(t, slowIn.Close())
	require.NoError(t, slow.Wait())
	require.Contains(t, slowOut.String(), "at last")

	readUntil(t, signalledErr, "Reading stdin until it ends")
	kill(t, signalled, syscall.SIGTERM, syscall.SIGHUP)
	require.EqualError(t, signalled.Wait(), "exit status 130")
	require.Equal(t, "interrupted", lastResult(t, signalledOut.Bytes()).Outcome)
	require.EqualError(t, late.Wait(), "exit status 16")
	require.Equal(t, "timed_out", lastResult(t, lateOut.Bytes()).Outcome)
	_, err = c.Get(t.Context(), "never")
	require.True(t, exit.RefusedAs(err, contracts.CodeNotFound), err)
}
