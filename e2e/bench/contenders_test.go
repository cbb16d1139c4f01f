package bench

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func trivialAgent(b *testing.B) string {
	b.Helper()
	return harness.Program(b, "bench/cmd/trivial")
}

// startTrivial starts a deployment with the agent named trivial.
func startTrivial(b *testing.B, syncAlways bool) *harness.Deployment {
	b.Helper()
	config := fmt.Sprintf("{agents: {trivial: {command: [%q]}}, execution: {max_environments: 256}}", trivialAgent(b))
	return harness.Start(b, harness.Options{Config: config, SyncAlways: syncAlways})
}

func startBelay(b *testing.B, syncAlways bool) contender {
	b.Helper()
	return belayTurns(b, startTrivial(b, syncAlways))
}

func belayTurns(b *testing.B, d *harness.Deployment) contender {
	b.Helper()
	body, err := contracts.JSON.Marshal(&contracts.Send{Text: trivial.Answer, Setup: contracts.Setup{Agent: "trivial"}})
	require.NoError(b, err)
	return overNATS(b, d.Conn, body, func(commit []byte, reply *string) (over bool, err error) {
		var c contracts.Commit
		err = contracts.Unmarshal(commit, &c)
		for _, e := range c.Events {
			switch data := e.Data.(type) {
			case *contracts.AgentText:
				*reply += data.Text
			case *contracts.RunEnded:
				if over = true; data.Outcome != contracts.RunCompleted {
					err = fmt.Errorf("a run ended as %s: %s", data.Outcome, data.Error)
				}
			}
		}
		return over, err
	})
}

func startFloor(b *testing.B, syncAlways bool) contender {
	b.Helper()
	url := harness.StartServer(b, syncAlways).URL()
	for _, args := range [][]string{{"dispatch", url}, {"node", url, trivialAgent(b)}} {
		cmd := exec.CommandContext(context.Background(), harness.Program(b, "bench/cmd/floor"), args...)
		stdin, _ := cmd.StdinPipe() // These fail only once it has started.
		stdout, _ := cmd.StdoutPipe()
		cmd.Stderr = os.Stderr
		require.NoError(b, cmd.Start())
		b.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
		require.True(b, bufio.NewScanner(stdout).Scan(), "the floor did not get ready")
	}
	conn, err := nats.Connect(url)
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	return overNATS(b, conn, []byte(trivial.Answer), func(commit []byte, reply *string) (bool, error) {
		*reply = string(commit)
		return *reply != trivial.Answer && *reply != "claim", nil
	})
}

// overNATS publishes a send, and reads the thread's live commits until the turn is over.
func overNATS(b *testing.B, conn *nats.Conn, send []byte, read func(commit []byte, reply *string) (over bool, err error)) contender {
	b.Helper()
	live := map[string]*nats.Subscription{}
	for _, thread := range threadNames {
		var err error
		live[thread], err = conn.SubscribeSync(contracts.LiveSubject(contracts.Ref{Project: "p", Thread: thread}))
		require.NoError(b, err)
	}
	return func(thread string) (reply string, err error) {
		err = conn.Publish(contracts.CommandSubject(contracts.Ref{Project: "p", Thread: thread}, contracts.VerbSend), send)
		for over := false; !over && err == nil; {
			var msg *nats.Msg
			if msg, err = live[thread].NextMsg(harness.Patience); err == nil {
				over, err = read(msg.Data, &reply)
			}
		}
		return reply, err
	}
}

// startDirect stores nothing, so there is nothing to sync.
func startDirect(b *testing.B, _ bool) contender {
	b.Helper()
	agents := &trivial.Pool{Program: trivialAgent(b)}
	b.Cleanup(agents.Close)
	return func(thread string) (string, error) { return agents.Prompt(thread, trivial.Answer) }
}
