package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyWhatIsTypedAtThePromptAnswersIt(t *testing.T) {
	d := newDesk(t)
	run := d.start("y\ny", "run", "--agent=shell", "touch made")
	run.expect("Allow q1? [y/t/p/n] ")
	run.press("\nn\n")
	run.expect("q1 denied")
	require.NoError(t, run.Wait())
	require.NoFileExists(t, filepath.Join(d.dir, "made"))
	require.NotContains(t, string(run.shown), "\x1b")
}

func TestAPersonIsAskedAtTheTerminalThoughStdinIsPiped(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.start("", "up", "--port=0", "--http-port=0").expect("Belay is up")
	run := d.shell(`printf 'Overwrite? [y/N]\ny\n' | belay run --agent=shell --thread=t 'touch made'`)
	run.expect("Allow q1? [y/t/p/n] ")
	all := d.shell("yes | belay approve --all")
	all.expect("Approve all 1? [y/N] ")
	all.press("\n")
	all.expect("nothing was approved")
	run.press("n\n")
	run.expect("q1 denied")
	require.NoError(t, run.Wait())
	require.NoFileExists(t, filepath.Join(d.dir, "made"))

	// A job in the background would be suspended if it asked, and could then send no Stop.
	job := d.shell("set -m; belay run --thread=t 'touch made' & read _; kill $!; wait $!; echo exit $?")
	job.expect("To answer from elsewhere")
	job.press("\n")
	job.expect("exit 4")
	job = d.shell("set -m; belay run --thread=t 'touch made' & read _; fg")
	job.expect("To answer from elsewhere")
	job.press("\n")
	job.expect("Allow q3? [y/t/p/n] ")
	job.press("y\n")
	require.NoError(t, job.Wait())
	require.FileExists(t, filepath.Join(d.dir, "made"))
}

func TestThePromptShowsWhatItGrantsAndTakesAReason(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	config := "execution: {repositories: [{url: " + d.dir + ", setup: 'echo before; fetch http://registry.test; echo after'}]}"
	require.NoError(t, os.WriteFile(filepath.Join(d.home, "belay.yaml"), []byte(config), 0o600))
	require.NoError(t, d.shell("git init -q && git -c user.name=A -c user.email=a@example.com commit -qm start --allow-empty").Wait())
	d.start("", "up", "--port=0", "--http-port=0", "--config="+d.home+"/belay.yaml").expect("Belay is up")

	// Setup asks for a host before there is an agent, and none of its output is lost.
	run := d.start("", "run", "--thread=t", "--agent=shell", "--repo=.", "git init -q one")
	run.expect("t  allow connections to registry.test for this thread")
	run.expect("Allow q1? [y/t/p/n] ")
	run.press("no, use the mirror\n")
	run.expect("q1 (connect to registry.test) denied")
	run.expect("p  allow commands that start with `git init` for this project")
	run.expect("Allow q2? [y/t/p/n] ")
	require.Regexp(t, `(?s)│ before\r\n.*│ 403 .*│ [^\n]*use the mirror.*│ after\r\n`, string(run.shown))
	run.press("p\n")
	require.NoError(t, run.Wait())
	require.Contains(t, d.belay("run", "--agent=shell", "--on-ask=fail", "git init -q two"), "allowed by policy")
}

func TestAQuestionStaysUpAcrossAPause(t *testing.T) {
	d := newDesk(t)
	config := "approval: {park_after: 0s}\nagents: {asker: {command: [asker]}}"
	require.NoError(t, os.WriteFile(filepath.Join(d.dir, "belay.yaml"), []byte(config), 0o600))
	run := d.start("", "run", "--config=belay.yaml", "--thread=t", "--agent=asker", `form {"properties":{"port":{"type":"integer"}}}`)
	run.expect("Answer q1: ")
	require.Contains(t, d.belay("watch", "t", "--until=run.ended"), "run paused")
	run.press("eighty\n")
	run.expect(`"eighty" does not fit`)
	run.press("80\n")
	run.expect(`> {"port":80}`)
	require.NoError(t, run.Wait())
}

func TestApproveAllAnswersWhatItShowedAndNoMore(t *testing.T) {
	d := newDesk(t)
	d.start("", "up", "--port=0", "--http-port=0").expect("Belay is up")
	raise := func(thread string) {
		d.belay("send", thread, "--agent=shell", "echo "+thread)
		d.belay("watch", thread, "--until=request.pending")
	}
	raise("first")
	raise("second")

	all := d.start("y\n", "approve", "--all")
	all.expect("Approve all 2? [y/N] ")
	all.press("\n")
	all.expect("nothing was approved")
	require.Error(t, all.Wait())

	all = d.start("", "approve", "--all")
	all.expect("│ echo second")
	all.expect("Approve all 2? [y/N] ")
	raise("newer")
	d.belay("deny", "first", "--actor=ada")
	all.press("y\n")
	all.expect("passed over first q1: request q1 was already denied by ada")
	all.expect("approved second q1")
	require.NoError(t, all.Wait())
	require.Regexp(t, `^THREAD.*\nnewer +q1 .*\n$`, d.belay("requests"))
}

// desk is a folder in which someone runs belay, and their home.
type desk struct {
	*testing.T
	dir, home string
}

func newDesk(t *testing.T) desk {
	t.Helper()
	return desk{t, t.TempDir(), t.TempDir()}
}

func (d desk) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(d.Context(), time.Minute)
	d.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "belay", args...)
	cmd.Dir, cmd.Env = d.dir, []string{"HOME=" + d.home, "PATH=" + os.Getenv("PATH"), "NO_COLOR=1"}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, time.Minute
	return cmd
}

func (d desk) belay(args ...string) string {
	d.Helper()
	out, err := d.command(args...).CombinedOutput()
	require.NoError(d, err, "%s", out)
	return string(out)
}

// window is a command at a terminal of its own.
type window struct {
	*exec.Cmd
	t        *testing.T
	keyboard *os.File
	shown    []byte
}

func (d desk) start(typedAhead string, args ...string) *window {
	d.Helper()
	return d.open(typedAhead, d.command(args...))
}

// shell runs a script whose terminal is its controlling one.
func (d desk) shell(script string) *window {
	d.Helper()
	cmd := d.command("-c", script)
	cmd.Path, cmd.SysProcAttr = "/bin/sh", &syscall.SysProcAttr{Setsid: true, Setctty: true}
	return d.open("", cmd)
}

func (d desk) open(typedAhead string, cmd *exec.Cmd) *window {
	d.Helper()
	keyboard, terminal := openTerminal(d.T)
	w := &window{Cmd: cmd, t: d.T, keyboard: keyboard}
	w.Stdin, w.Stdout, w.Stderr = terminal, terminal, terminal
	w.press(typedAhead)
	require.NoError(d, w.Start())
	d.Cleanup(func() { _ = w.Wait() })
	require.NoError(d, terminal.Close())
	return w
}

func (w *window) press(keys string) { fmt.Fprint(w.keyboard, keys) }

func (w *window) expect(text string) {
	w.t.Helper()
	for chunk := make([]byte, 4096); !bytes.Contains(w.shown, []byte(text)); {
		n, err := w.keyboard.Read(chunk)
		require.NoError(w.t, err, "%q is not in:\n%s", text, w.shown)
		w.shown = append(w.shown, chunk[:n]...)
	}
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return keyboard, terminal
}
