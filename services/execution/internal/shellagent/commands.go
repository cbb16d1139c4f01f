package shellagent

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// largestPipe is the most that an unprivileged program can make a pipe hold.
const largestPipe = 1 << 20

// commands are the shells that are running. They stay in the agent's process
// group, which is all that the weakest isolation can reach. So the agent kills
// only a shell, and leaves its children to the teardown that follows.
type commands struct {
	mu      sync.Mutex
	running map[*exec.Cmd]struct{}
	closed  bool
}

// run copies the command's output to out, and returns its exit status once the
// shell has ended. Children that it left in the background live on.
func (c *commands) run(ctx context.Context, dir, command string, out io.Writer) (int, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	// Closing the pipe would kill a background child at its next write.
	defer func() { go discard(reader) }()

	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "--", command)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, writer, writer
	err = c.start(cmd)
	_ = writer.Close()
	if err != nil {
		return 0, err
	}

	// The end of the output may never come, so the shell's exit ends the copy.
	ended := make(chan error)
	go func() {
		err := c.wait(cmd)
		_ = reader.SetReadDeadline(time.Now())
		ended <- err
	}()
	_, _ = io.Copy(out, reader)
	err = <-ended
	_ = reader.SetReadDeadline(time.Time{})
	copyBuffered(out, reader)

	if cmd.ProcessState == nil {
		return 0, err
	}
	return exitStatus(cmd.ProcessState), nil
}

func (c *commands) start(cmd *exec.Cmd) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errors.New("the agent is stopping")
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if c.running == nil {
		c.running = make(map[*exec.Cmd]struct{})
	}
	c.running[cmd] = struct{}{}
	return nil
}

func (c *commands) wait(cmd *exec.Cmd) error {
	err := cmd.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, cmd)
	return err
}

// killAll kills the running shells and lets no more start.
func (c *commands) killAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for cmd := range c.running {
		_ = cmd.Process.Kill() // It fails only if the command has just ended.
	}
}

// copyBuffered copies what the pipe holds now, without waiting for more. One
// read takes all that the shell wrote, however busy a background child is.
func copyBuffered(out io.Writer, pipe *os.File) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	buffer, n := make([]byte, largestPipe), 0
	_ = raw.Read(func(fd uintptr) bool {
		n, _ = syscall.Read(int(fd), buffer)
		return true
	})
	if n > 0 {
		_, _ = out.Write(buffer[:n])
	}
}

func discard(pipe *os.File) {
	defer pipe.Close()
	_, _ = io.Copy(io.Discard, pipe)
}

// exitStatus reports death by a signal as shells do.
func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
