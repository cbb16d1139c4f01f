package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/clocktest"
)

// laptop is a desk whose processes can be stopped. Its folder work has a FIFO, gate, at
// which a command or the agent gated waits.
type laptop struct{ desk }

const gatedCommand = "echo begun; read word <gate; echo got $word"

func newLaptop(t *testing.T, config string) laptop {
	t.Helper()
	t.Parallel()
	l := laptop{newDesk(t)}
	config += "\nagents: {gated: {command: [sh, -c, 'read _ <start; exec asker']}}"
	require.NoError(t, os.WriteFile(filepath.Join(l.dir, "belay.yaml"), []byte(config), 0o600))
	require.NoError(t, os.Mkdir(l.work(""), 0o700))
	for _, fifo := range []string{"gate", "start"} {
		require.NoError(t, syscall.Mkfifo(l.work(fifo), 0o600))
	}
	return l
}

func (l laptop) work(name string) string { return filepath.Join(l.dir, "work", name) }

func (l laptop) up() *window {
	up := l.start("", "up", "--port=0", "--http-port=0", "--config=belay.yaml")
	up.expect("Belay is up")
	return up
}

func (l laptop) run(thread, agent, text string) *window {
	return l.start("", "run", "--config=belay.yaml", "--dir=work", "--thread="+thread, "--agent="+agent, text)
}

// runTool returns once a command waits at the gate.
func (l laptop) runTool() (run *window, gate *os.File) {
	run = l.run("tool", "shell", gatedCommand)
	run.expect("Allow q1? [y/t/p/n] ")
	run.press("y\n")
	return run, l.reached("gate")
}

// reached waits for a FIFO's reader.
func (l laptop) reached(fifo string) (file *os.File) {
	l.until("someone reads "+fifo, func() bool {
		file, _ = os.OpenFile(l.work(fifo), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return file != nil
	})
	l.Cleanup(func() { _ = file.Close() })
	return file
}

func (l laptop) until(what string, holds func() bool) {
	l.Helper()
	require.Eventually(l, holds, time.Minute, 20*time.Millisecond, what)
}

// expiry is that of a thread's one request.
func (l laptop) expiry(name string) time.Time {
	var thread contracts.Thread
	require.NoError(l, json.Unmarshal([]byte(l.belay("show", name, "--json")), &thread))
	require.Len(l, thread.Requests, 1)
	return thread.Requests[0].ExpiresAt
}

// stop stops the commands and all their descendants, as a paused machine does.
func (l laptop) stop(windows ...*window) (wake func()) {
	var stopped []*os.Process
	var descend func(pid int)
	descend = func(pid int) {
		p, err := os.FindProcess(pid)
		require.NoError(l, err)
		if p.Signal(syscall.SIGSTOP) != nil {
			return
		}
		stopped = append(stopped, p)
		l.until("a process has stopped", func() bool { return !isRunning(pid) })
		for _, child := range childrenOf(pid) {
			descend(child)
		}
	}
	wake = func() {
		for _, p := range slices.Backward(stopped) {
			_ = p.Signal(syscall.SIGCONT) // It may have ended.
		}
	}
	l.Cleanup(wake)
	for _, w := range windows {
		descend(w.Process.Pid)
	}
	return wake
}

func childrenOf(pid int) (children []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // The thread may have ended.
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

// stateOf is 0 for a process that is gone.
func stateOf(pid int) byte {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	return stat[bytes.LastIndexByte(stat, ')')+2]
}

func isRunning(pid int) bool { return !slices.Contains([]byte{0, 'T', 'Z'}, stateOf(pid)) }

// toolUnder finds the shell of gatedCommand.
func toolUnder(pid int) int {
	for _, child := range childrenOf(pid) {
		if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child)); bytes.Contains(args, []byte(gatedCommand)) {
			return child
		}
		if found := toolUnder(child); found != 0 {
			return found
		}
	}
	return 0
}

func TestASleepOfTheMachineCostsNoRunAndNoRequest(t *testing.T) {
	t.Parallel()
	const sleep = 11 * time.Second
	for _, onDemand := range []bool{false, true} {
		t.Run(fmt.Sprint("on demand ", onDemand), func(t *testing.T) {
			l := newLaptop(t, "execution: {node_ttl: 1s, start_timeout: 10s}")
			var all []*window
			var api *nats.Conn
			if !onDemand {
				all, api = append(all, l.up()), l.connect().Conn()
			}
			tool, gate := l.runTool()
			asking := l.run("asking", "shell", "touch made")
			asking.expect("Allow q1? [y/t/p/n] ")
			watch := l.start("", "watch", "asking", "--until=run.ended")
			watch.expect("q1")
			expiry := l.expiry("asking")
			starting := l.run("starting", "gated", "hello")
			start := l.reached("start")

			wake := l.stop(append(all, tool, asking, watch, starting)...)
			clocktest.Outlast(time.Now().Add(sleep))
			wake()

			if api != nil { // A replica in a fleet would be busy.
				reply, err := api.Request("belay.api.default.tool.resume", []byte("{}"), time.Minute)
				require.NoError(t, err)
				require.Contains(t, string(reply.Data), `"accepted"`)
			}
			require.NoError(t, start.Close())
			starting.expect("hello")
			l.belay("watch", "asking", "--until=thread.slept")
			require.GreaterOrEqual(t, l.expiry("asking").Sub(expiry), sleep)
			asking.press("y\n")
			watch.expect("run completed")
			require.FileExists(t, l.work("made"))
			require.Contains(t, l.belay("verify"), "violations 0")
			fmt.Fprintln(gate, "up")
			tool.expect("got up")
			for _, w := range []*window{starting, asking, watch, tool} {
				require.NoError(t, w.Wait(), "%s", w.shown)
				require.NotContains(t, string(w.shown), "paused")
			}
		})
	}
}

func TestAgentsStandStillWithBelayUpAndDieWithIt(t *testing.T) {
	l := newLaptop(t, "execution: {node_ttl: 1s}")
	up := l.up()
	run, gate := l.runTool()
	tool := toolUnder(up.Process.Pid)
	require.NotZero(t, tool)
	l.Cleanup(func() { _ = up.Process.Signal(syscall.SIGCONT) })

	kill(t, up.Cmd, syscall.SIGSTOP)
	l.until("the tool has stopped", func() bool { return stateOf(tool) == 'T' })
	fmt.Fprintln(gate, "on")
	kill(t, up.Cmd, syscall.SIGCONT)
	run.expect("got on")
	require.NoError(t, run.Wait())

	require.NoError(t, gate.Close())
	l.belay("send", "tool", gatedCommand)
	l.belay("send", "asking", "--agent=shell", "--dir=work", "touch made")
	l.belay("watch", "asking", "--until=request.pending")
	l.until("the tool is allowed", func() bool { return l.command("approve", "tool", "q2").Run() == nil })
	l.reached("gate")
	tool = toolUnder(up.Process.Pid)
	kill(t, up.Cmd, syscall.SIGSTOP)
	l.until("the tool has stopped", func() bool { return stateOf(tool) == 'T' })
	kill(t, up.Cmd, syscall.SIGKILL)
	l.until("the tool is dead", func() bool { return stateOf(tool) == 0 })

	// Only the run that was at work is lost.
	l.up()
	l.belay("approve", "asking", "q1")
	l.until("the allowed call has run", func() bool {
		_, err := os.Stat(l.work("made"))
		return err == nil
	})
	require.Contains(t, l.belay("watch", "tool", "--until=thread.recovered"), "run abandoned")
}

func TestASecondNodeOfBelayUpIsFenced(t *testing.T) {
	l := newLaptop(t, "approval: {default: allow}")
	l.up()
	config := fmt.Sprintf("execution: {pool: other, node_ttl: 4s, workspace_roots: [%q]}", l.work(""))
	require.NoError(t, os.WriteFile(filepath.Join(l.dir, "node.yaml"), []byte(config), 0o600))
	cmd := l.command("--config=node.yaml", "--data="+t.TempDir())
	cmd.Path = filepath.Join(filepath.Dir(cmd.Path), "belay-execution")
	cmd.Args[0], cmd.Env = cmd.Path, append(cmd.Env, "NATS_URL="+l.natsURL())
	node := l.open("", cmd)
	node.expect(`"ready"`)
	l.belay("send", "t", "--pool=other", "--agent=shell", "--dir=work", gatedCommand)
	l.reached("gate")
	tool := toolUnder(node.Process.Pid)
	require.NotZero(t, tool)

	kill(t, node.Cmd, syscall.SIGSTOP)
	defer kill(t, node.Cmd, syscall.SIGKILL)
	require.Contains(t, l.belay("watch", "t", "--until=run.ended"), "stopped sending heartbeats")
	require.Zero(t, stateOf(tool))
}
