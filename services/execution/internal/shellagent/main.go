// Package shellagent is an ACP agent that needs no model and no key: it asks
// permission to run each message as a shell command. It lets people try Belay,
// and script it, before they have installed anything else.
//
// The agent is part of every executable that holds a node, which starts itself
// under another name:
//
//	if shellagent.Invoked() {
//		os.Exit(shellagent.Main())
//	}
package shellagent

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/coder/acp-go-sdk"
)

// Name is the argv[0] under which the executable acts as the shell agent.
const Name = "belay-shell-agent"

// Invoked reports whether this process was started as the shell agent.
func Invoked() bool {
	return len(os.Args) > 0 && filepath.Base(os.Args[0]) == Name
}

// Main speaks ACP on standard input and output until the client leaves or a
// signal says to stop, and returns the exit code.
func Main() int {
	// Left alone, SIGPIPE would end the agent before it has killed its command.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	serve(ctx, os.Stdin, os.Stdout)
	return 0
}

// serve kills the running commands before it returns.
func serve(ctx context.Context, in io.Reader, out io.Writer) {
	a := &agent{sessions: make(map[acp.SessionId]*session)}

	// The connection starts to call the agent before it is returned.
	a.mu.Lock()
	a.conn = acp.NewAgentSideConnection(a, out, in)
	a.conn.SetLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	a.mu.Unlock()

	select {
	case <-a.conn.Done():
	case <-ctx.Done():
	}
	a.commands.killAll()
}
