package execution

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// prepare opens the workspace, and runs the setup command of a new checkout.
func (e *environment) prepare(order *wire.Launch) error {
	n := e.node
	ctx, cancel := awake.WithTimeoutCause(e.ctx, n.config.CheckoutTimeout,
		fmt.Errorf("it took more than %s: raise execution.checkout_timeout", n.config.CheckoutTimeout))
	defer cancel()

	folder, err := n.keeper.Open(ctx, e.seat.Ref, order.Workspace, order.Place, n.means(e.seat))
	// Even a start that is cut short must say it: the next one will find a folder.
	if err == nil && folder.Made() && order.Place.Unsaved {
		e.reportLoss(ctx, order)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	e.files = newFiles(folder, order.Place)
	// A setup command that ran long ago may have left its secrets in the folder.
	e.outbox.hide(agents.SetupSecrets(n.environ, folder.Rule()))
	if prepared := folder.Prepared(); prepared != nil {
		e.files.known = *prepared
		e.outbox.Put(wire.Item{Prepared: &contracts.WorkspacePrepared{Checkpoint: *prepared}})
	}
	inexact, err := folder.SetUp(ctx, func(command string, passEnv []string) error {
		if err := e.setUp(ctx, command, passEnv); err != nil {
			return fmt.Errorf("its setup command failed: %w", err)
		}
		return nil
	})
	if inexact != "" {
		e.outbox.Put(wire.Item{Prepared: &contracts.WorkspacePrepared{Checkpoint: e.files.known, Inexact: inexact}})
	}
	return err
}

// reportLoss says that the folder was gone, and brings order up to date with what
// dispatch makes of that for the agent's memory.
func (e *environment) reportLoss(ctx context.Context, order *wire.Launch) {
	select {
	case <-e.outbox.putLast(wire.Item{Remade: true}):
	case <-ctx.Done():
	}
	if latest := e.link.latest().Launch; latest != nil {
		order.Session, order.History, order.Spans = latest.Session, latest.History, latest.Spans
	}
}

// setUp runs a command as the environment's first tree. If it does not end by
// itself, the teardown finds it where it would find the agent.
func (e *environment) setUp(ctx context.Context, command string, passEnv []string) error {
	// A checkout can take long enough for dispatch to have given the node up.
	if err := e.confirm(ctx); err != nil {
		return err
	}
	e.outbox.Put(wire.Item{Setup: &contracts.SetupOutput{Command: contracts.Abridge(command, contracts.MaxInline)}})
	tree, err := e.startTree("/bin/sh", []string{"sh", "-c", "exec 2>&1 </dev/null\n" + command}, agents.Environment(e.node.environ, passEnv))
	if err != nil {
		return err
	}
	read := make(chan struct{})
	e.tree, e.outputRead = tree, read
	go func() {
		defer close(read)
		_, stdout := tree.Pipes()
		e.relay(stdout)
	}()
	select {
	case <-tree.Exited():
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	// What it left in the background would be no part of the agent's tree.
	if _, err := e.kill(); err != nil {
		return err
	}
	e.tree = nil
	e.outbox.setBounded(true)
	if err := os.Remove(e.node.recordOf(e.seat, e.epoch)); err != nil {
		return err
	}
	if reason := tree.ExitReason(); reason != "exit status 0" {
		return fmt.Errorf("%s: see its output, mend the cause, and resume the thread", reason)
	}
	return nil
}

// relay reports a setup command's output as it comes.
func (e *environment) relay(output io.Reader) {
	buffer, kept := make([]byte, contracts.MaxInline/2), 0
	for {
		e.outbox.Ready()
		n, err := output.Read(buffer[kept:])
		n += kept
		// A character that the read has cut in two waits for its rest.
		end := n
		for i := max(0, n-utf8.UTFMax+1); i < n && err == nil; i++ {
			if utf8.RuneStart(buffer[i]) && !utf8.FullRune(buffer[i:n]) {
				end = i
			}
		}
		if end > 0 {
			e.outbox.Put(wire.Item{Setup: &contracts.SetupOutput{Text: strings.ToValidUTF8(string(buffer[:end]), "\uFFFD")}})
		}
		if kept = copy(buffer, buffer[end:n]); err != nil {
			return
		}
	}
}
