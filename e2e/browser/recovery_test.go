package browser

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestAFailedStopSaysWhyAndAnAdminRecovers(t *testing.T) {
	const wayOut = "Nothing runs here until its processes are known to be dead"
	s, thread, turn := start(t, harness.Options{Config: "execution: {stop_timeout: 1s, node_ttl: 10m}"})
	ann := s.visit("admin", mainPage)
	turn.Say("At work")
	ann.See("At work")
	s.Node.Kill()
	ann.Press("Stop")
	stop := harness.Await[*contracts.StopSettled](thread)
	require.Equal(t, contracts.StopFailed, stop.Outcome)
	require.NotEmpty(t, stop.Detail)
	require.NotContains(t, ann.In("Conversation").See("Not stopped: processes may be alive "+stop.Detail), "Stopped")
	ann.See(wayOut)

	// Had the first press counted, there would be no box left to tick.
	ann.Press("Recover")
	ann.Press("The machine is off")
	ann.Press("Recover")
	ann.In("Conversation").SeeInOrder("Recovered by admin", "An operator vouched that its machine is off")
	ann.SeeNo(wayOut)
	require.Equal(t, contracts.StatusIdle, thread.Get().Status)
}
