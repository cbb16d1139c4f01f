//go:build temporal

package bench

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/belay-run/belay/e2e/bench/internal/trivial"
)

func init() {
	contenders = append(contenders, entrant{"temporal", startTemporal})
}

// startTemporal runs the development server, tuned: SQLite has a write-ahead log, and the
// worker starts activities without a trip through a task queue. Each commit is synced.
func startTemporal(b *testing.B) contender {
	b.Helper()
	return temporalTurns(b, worker.Options{MaxConcurrentWorkflowTaskPollers: 16, MaxConcurrentActivityTaskPollers: 16},
		"--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL",
		"--dynamic-config-value", "system.enableActivityEagerExecution=true",
		"--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000")
}

// conversation is a thread as a workflow: each message is an Update, which runs the
// turn as an activity.
func conversation(ctx workflow.Context) error {
	err := workflow.SetUpdateHandler(ctx, "send", func(ctx workflow.Context, text string) (reply string, err error) {
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
		err = workflow.ExecuteActivity(ctx, "turn", workflow.GetInfo(ctx).WorkflowExecution.ID, text).Get(ctx, &reply)
		return reply, err
	})
	if err != nil {
		return err
	}
	return workflow.Await(ctx, func() bool { return false })
}

// temporalTurns keeps the worker in this process, which spares Temporal one.
func temporalTurns(b *testing.B, options worker.Options, flags ...string) contender {
	b.Helper()
	program := os.Getenv(temporalVariable)
	require.NotEmpty(b, program, temporalVariable+" must name the temporal program")
	output, err := os.Create(filepath.Join(b.TempDir(), "log"))
	require.NoError(b, err)
	defer output.Close()
	ctx := b.Context()
	server, err := testsuite.StartDevServer(ctx, testsuite.DevServerOptions{
		ExistingPath: program, DBFilename: filepath.Join(b.TempDir(), "temporal.db"), ExtraArgs: flags, LogLevel: "error", Stdout: output, Stderr: output,
		ClientOptions: &client.Options{Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))},
	})
	require.NoError(b, err)
	b.Cleanup(func() { _ = server.Stop() })
	c := server.Client()

	agents := &trivial.Pool{Program: trivialAgent(b)}
	b.Cleanup(agents.Close)
	w := worker.New(c, "agents", options)
	w.RegisterWorkflow(conversation)
	w.RegisterActivityWithOptions(func(_ context.Context, thread, text string) (string, error) { return agents.Prompt(thread, text) }, activity.RegisterOptions{Name: "turn"})
	require.NoError(b, w.Start())
	b.Cleanup(w.Stop)
	for _, thread := range threadNames {
		_, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: thread, TaskQueue: "agents"}, conversation)
		require.NoError(b, err)
	}
	return func(thread string) (reply string, err error) {
		update, err := c.UpdateWorkflow(ctx, client.UpdateWorkflowOptions{
			WorkflowID: thread, UpdateName: "send", Args: []any{trivial.Answer}, WaitForStage: client.WorkflowUpdateStageCompleted,
		})
		if err == nil {
			err = update.Get(ctx, &reply)
		}
		return reply, err
	}
}
