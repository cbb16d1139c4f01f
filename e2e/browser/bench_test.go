package browser

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// BenchmarkOpenALongThread measures from the navigation until the last reply is visible.
func BenchmarkOpenALongThread(b *testing.B) {
	const events = 50_000
	s := deploy(b, harness.Options{})
	thread, turn := s.begin("main", "Build it")
	for step := range events/3 + 1 {
		call := fmt.Sprint("call-", step)
		turn.Say(fmt.Sprintf("Step **%d** is to test `pkg%[1]d`.", step))
		turn.Update(puppet.Call(call, fmt.Sprint("go test ./pkg", step)))
		turn.Update(puppet.Result(call, "ok\t0.412s\n"))
	}
	turn.Say("All is built.")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.GreaterOrEqual(b, thread.Get().Seq, uint64(events))
	ann := s.visit("sender", mainPage)
	ann.See("All is built.")

	for b.Loop() {
		ann.Open(s.Projection.URL() + mainPage)
		ann.See("All is built.")
	}
}
