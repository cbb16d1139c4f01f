package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestRetentionDeletesAnArchivedThreadThatKeepsGettingCommands(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "retention: {archive_after: 1s, delete_after: 3s}"})
	begin(d, thread, "work").End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	thread.Stop()
	thread.Await("thread.archived")

	d.Until("the thread is deleted", func() bool {
		thread.Try(new(contracts.Stop))
		thread.Try(new(contracts.Archive))
		code := thread.Try(&contracts.Send{Text: "anyone there?"}).Code
		require.Contains(t, []contracts.Code{contracts.CodeArchived, contracts.CodeDeleted}, code)
		return code == contracts.CodeDeleted
	})
}
