// Package chromium lets a test use pages as a person does, in a real browser.
//
// A [Person] finds things by their visible text or label, and waits for the page to
// change. A script error, a dialog, or a breach of the content security policy fails
// the test. Methods fail the test themselves, so call them from its own goroutine.
package chromium

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/cdp"
	"github.com/stretchr/testify/require"
)

// Variable names the browser's program. Without it, that is chromium on the PATH.
const Variable = "BELAY_CHROMIUM"

// Browser is one Chromium for many tests. It starts when the first needs it.
type Browser struct {
	once    sync.Once
	err     error
	rod     *rod.Browser
	cmd     *exec.Cmd
	profile string
	pipes   pipes
	log     bytes.Buffer
}

// Need starts the browser. If none is installed, it skips the test, or fails it in CI.
func (b *Browser) Need(tb testing.TB) {
	tb.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv(Variable), "chromium"))
	if err != nil {
		reason := fmt.Sprintf("%v: install Chromium, or name it in %s", err, Variable)
		if os.Getenv("CI") == "true" {
			tb.Fatal(reason)
		}
		tb.Skip(reason)
	}
	b.once.Do(func() { b.err = b.start(program) })
	require.NoError(tb, b.err)
}

func (b *Browser) start(program string) (err error) {
	if b.profile, err = os.MkdirTemp("", "belay-chromium-"); err != nil {
		return err
	}
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + b.profile, "--no-startup-window",
		"--disable-gpu", "--disable-dev-shm-usage", "--disable-extensions", "--no-first-run", "--hide-scrollbars",
		// Each window would spend a process on an address bar that nobody sees.
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI",
		// It is to reach nothing but the servers of the tests.
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It refuses to start as root otherwise.
	}
	itsInput, commands, err := os.Pipe()
	if err != nil {
		return err
	}
	replies, itsOutput, err := os.Pipe()
	if err != nil {
		return err
	}
	b.pipes = pipes{commands, bufio.NewReader(replies)}
	b.cmd = exec.CommandContext(context.Background(), program, args...)
	b.cmd.ExtraFiles, b.cmd.Stderr = []*os.File{itsInput, itsOutput}, &b.log
	err = b.cmd.Start()
	_, _ = itsInput.Close(), itsOutput.Close()
	if err != nil {
		return err
	}
	b.rod = rod.New().ControlURL("").Client(cdp.New().Start(b.pipes)).NoDefaultDevice()
	if err := b.rod.Connect(); err != nil {
		b.Close()
		return fmt.Errorf("%s did not start: %w\n%s", program, err, &b.log)
	}
	return nil
}

// Close ends the browser, if it was started, and removes its files.
func (b *Browser) Close() {
	if b.cmd != nil {
		_ = b.pipes.commands.Close()
		_ = b.cmd.Wait() // The tests have their results.
	}
	_ = os.RemoveAll(b.profile)
}

// pipes carry the DevTools protocol. Unlike a port, they are open to nobody else,
// and Chromium ends when they close, however the tests end.
type pipes struct {
	commands *os.File
	replies  *bufio.Reader
}

func (p pipes) Send(message []byte) error {
	_, err := p.commands.Write(append(message, 0))
	return err
}

func (p pipes) Read() ([]byte, error) {
	message, err := p.replies.ReadBytes(0)
	return bytes.TrimSuffix(message, []byte{0}), err
}
