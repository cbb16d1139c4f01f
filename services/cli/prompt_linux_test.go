package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyWhatIsTypedAtThePromptAnswersIt(t *testing.T) {
	keyboard, terminal := openTerminal(t)
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	run := exec.CommandContext(ctx, "belay", "run", "--agent=shell", "touch made")
	run.Dir, run.Env = dir, []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "NO_COLOR=1"}
	run.Stdin, run.Stdout, run.Stderr = terminal, terminal, terminal

	var shown []byte
	expect := func(text string) {
		t.Helper()
		for chunk := make([]byte, 4096); !bytes.Contains(shown, []byte(text)); {
			n, err := keyboard.Read(chunk)
			require.NoError(t, err, "%q is not in:\n%s", text, shown)
			shown = append(shown, chunk[:n]...)
		}
	}
	fmt.Fprint(keyboard, "y\ny")
	require.NoError(t, run.Start())
	require.NoError(t, terminal.Close())
	expect("Allow q1? [y/n] ")
	fmt.Fprint(keyboard, "\nn\n")
	expect("q1 denied")
	require.NoError(t, run.Wait())
	require.NoFileExists(t, filepath.Join(dir, "made"))
	require.NotContains(t, string(shown), "\x1b")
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
