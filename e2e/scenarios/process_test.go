package scenarios

import (
	"bytes"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAKilledNodeTakesWrapperAgentAndToolsWithIt(t *testing.T) {
	// The exit after it keeps the shell from replacing itself with the agent.
	const wrapped = mortal + "\n" + `agents: {puppet: {command: [sh, -c, '"$@"; exit', wrapper]}}`
	d, thread := start(t, harness.Options{Config: wrapped})
	turn := begin(d, thread, "work")
	turn.IgnoreTerm()
	shell := runLongCommand(thread, turn)
	if runtime.GOOS == "linux" {
		require.Contains(t, strings.Join(d.AgentProcesses(), "\n"), "wrapper")
	}

	d.Node.Kill()
	d.Until("the agent and its shell are dead", func() bool { return !turn.Alive() && !shell.Alive() })
	d.AwaitNoAgents()
	require.Contains(t, thread.RequireEnd("r1", contracts.RunAbandoned).Error, "heartbeats")
	require.Equal(t, contracts.ToolUnknown, thread.AwaitResult("c1").Outcome)
	requireHeld(t, thread, contracts.StatusQuarantined)
}

func TestACrashKeepsRealResultsAndShowsTheEndOfStderr(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	shell := runLongCommand(thread, turn)
	turn.Update(puppet.Call("c2", "date"))
	turn.Update(puppet.Result("c2", "Friday"))
	turn.Crash("the first words\n" + strings.Repeat("chatter\n", 100_000) + "panic: the last words\n")

	failure := thread.RequireEnd("r1", contracts.RunFailed).Error
	require.Contains(t, failure, "panic: the last words")
	require.NotContains(t, failure, "the first words")
	require.Equal(t, []*contracts.ToolEnded{
		{Call: "c2", Outcome: contracts.ToolCompleted, Output: "Friday"},
		{Call: "c1", Outcome: contracts.ToolUnknown},
	}, harness.All[*contracts.ToolEnded](thread))
	require.False(t, shell.Alive())
	converse(t, d, thread, "r2", "go on")
}

func TestBannersAndBlankLinesAreSkipped(t *testing.T) {
	const banner = `agents: {puppet: {command: [sh, -c, 'echo "Welcome to v1.0"; echo; exec "$@"', wrapper]}}`
	d, thread := start(t, harness.Options{Config: banner})
	turn := begin(d, thread, "work")

	var want string
	for i, noise := range []string{"\n", "\r\n", "  \t\n", "npm warn deprecated\n", "{not JSON\n", `an "open quote` + "\n", "[1, 2]\n", "null\n", "{}\n", "\x1b[2J\xff\x00\n"} {
		want += strconv.Itoa(i)
		require.NoError(t, turn.Write(append([]byte(noise), turn.Frame(puppet.Text(strconv.Itoa(i)))...)))
	}
	withCRLF := bytes.Replace(turn.Frame(puppet.Text("!")), []byte("\n"), []byte("\r\n"), 1)
	for piece := range slices.Chunk(withCRLF, 7) {
		require.NoError(t, turn.Write(piece))
	}
	turn.End()

	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, want+"!", thread.Reply("r1"))
}

func TestAMissingBinarySaysWhatToInstall(t *testing.T) {
	d, _ := start(t, harness.Options{Config: "agents: {mine: {command: [no-such-agent]}}", NodeEnv: []string{"PATH=" + t.TempDir()}})
	for agent, remedy := range map[string]string{"codex": "npm install", "mine": "no-such-agent"} {
		thread := d.Thread(agent, agent)
		thread.Send("hello")
		require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, remedy)
		requireHeld(t, thread, contracts.StatusIdle, "hello")
		require.Nil(t, thread.Lease())
	}
}

func TestAMissingLoginSaysWhatToDo(t *testing.T) {
	for method, queue := range map[string][]string{"session/new": {"hello"}, "session/prompt": nil} {
		t.Run(method, func(t *testing.T) {
			refuse := map[string]puppet.Error{method: {Code: -32000, Message: "Authentication required"}}
			d, thread := start(t, harness.Options{Puppet: puppet.Traits{Refuse: refuse}})
			thread.Send("hello")

			failure := thread.RequireEnd("r1", contracts.RunFailed).Error
			require.Contains(t, failure, "not logged in")
			require.Contains(t, failure, "Authentication required")
			require.Contains(t, failure, "pass_env")
			requireHeld(t, thread, contracts.StatusIdle, queue...)
			thread.Await("environment.released")
			require.False(t, d.Puppet.Processes()[0].Alive(), "only a new process would see a new login")
		})
	}
}
