package scenarios

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAnEndlessFrameIsCutInBoundedMemory(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	turn.Update(puppet.Call("c1", "yes"))
	head, tail, _ := bytes.Cut(turn.Frame(puppet.Result("c1", "OUTPUT")), []byte("OUTPUT"))
	pour := func(mebibytes int) {
		chunk := bytes.Repeat([]byte("y"), 1<<20)
		for range mebibytes {
			require.NoError(t, turn.Write(chunk))
		}
	}

	require.NoError(t, turn.Write(head))
	pour(12) // The node keeps the beginning, so that much may cost memory.
	before := d.Node.ResidentMebibytes()
	pour(48)
	require.Less(t, d.Node.ResidentMebibytes()-before, 24.0)
	require.NoError(t, turn.Write(tail))
	turn.Say("after")
	turn.End()

	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, "after", thread.Reply("r1"))
	result := thread.AwaitResult("c1")
	require.Equal(t, contracts.ToolCompleted, result.Outcome)
	require.Contains(t, result.Output, "[cut")
	require.Contains(t, strings.TrimLeft(readBlob(t, d, result.Whole), "y"), "cut by Belay")
}
