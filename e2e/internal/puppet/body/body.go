// Package body is the puppet's process. It knows nothing of ACP: it offers its
// pipes, its signals and a shell to the test, as net/rpc methods.
package body

import (
	"context"
	"errors"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// Body is the receiver of the methods.
type Body struct {
	stdin *os.File
	// lifeline is never closed: the process holds it until it dies.
	lifeline *os.File
	terms    chan os.Signal
	exit     func(code int)
}

// None stands for an argument or a result that a method has no use for.
type None struct{}

// Surroundings are what the process was started with.
type Surroundings struct {
	Dir string
	Env []string
}

// Command is a shell script, and the file that it holds while any of it lives.
type Command struct{ Script, Lifeline string }

// Child is a program, and the socket that is its stdin and stdout.
type Child struct {
	Command   string
	Args, Env []string
	Socket    string
}

// Serve obeys the test at socket until that hangs up.
func Serve(socket string, exit func(code int)) error {
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	// Only then does Close interrupt a Read, and really close the pipe.
	if err := syscall.SetNonblock(syscall.Stdin, true); err != nil {
		return err
	}
	b := &Body{stdin: os.NewFile(uintptr(syscall.Stdin), "stdin"), terms: make(chan os.Signal, 1), exit: exit}
	if err := rpc.Register(b); err != nil {
		return err
	}
	rpc.ServeConn(mortal{conn, exit})
	return nil
}

// mortal ends the process with the test. ServeConn would wait for a blocked Read.
type mortal struct {
	io.ReadWriteCloser
	exit func(code int)
}

func (m mortal) Read(p []byte) (int, error) {
	n, err := m.ReadWriteCloser.Read(p)
	if err != nil {
		m.exit(1)
	}
	return n, err
}

// Hello takes the lifeline.
func (b *Body) Hello(lifeline string, s *Surroundings) (err error) {
	if b.lifeline, err = hold(lifeline); err != nil {
		return err
	}
	s.Env = os.Environ()
	s.Dir, err = syscall.Getwd()
	return err
}

// Read reads from stdin once.
func (b *Body) Read(size int, data *[]byte) error {
	buffer := make([]byte, size)
	n, err := b.stdin.Read(buffer)
	*data = buffer[:n]
	return err
}

// Write writes to stdout.
func (*Body) Write(data []byte, _ *None) error {
	_, err := os.Stdout.Write(data)
	return err
}

// CloseStdin closes the reading end of the pipe.
func (b *Body) CloseStdin(None, *None) error { return b.stdin.Close() }

// Crash writes to stderr, and exits with status 3.
func (b *Body) Crash(stderr string, _ *None) error {
	_, err := os.Stderr.WriteString(stderr)
	b.exit(3)
	return err
}

// CatchTerm makes the process survive SIGTERM.
func (b *Body) CatchTerm(None, *None) error {
	signal.Notify(b.terms, syscall.SIGTERM)
	return nil
}

// AwaitTerm returns when a SIGTERM has been caught.
func (b *Body) AwaitTerm(None, *None) error {
	<-b.terms
	return nil
}

// Shell starts a script, whose descendants all inherit the lifeline.
func (*Body) Shell(c Command, _ *None) error {
	lifeline, err := hold(c.Lifeline)
	if err != nil {
		return err
	}
	defer lifeline.Close()
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", c.Script)
	cmd.ExtraFiles = []*os.File{lifeline}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}

// Spawn starts a program, which shares the lifeline of the process.
func (b *Body) Spawn(c Child, _ *None) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: c.Socket})
	if err != nil {
		return err
	}
	defer conn.Close()
	stdio, err := conn.File()
	if err != nil {
		return err
	}
	defer stdio.Close()
	cmd := exec.CommandContext(context.Background(), c.Command, c.Args...)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), c.Env...), []*os.File{b.lifeline}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdio, stdio, os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}

func hold(path string) (*os.File, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
