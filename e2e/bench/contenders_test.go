package bench

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// The stores that a contender over NATS can have. Both sync every write.
var (
	oneServer    = harness.Options{SyncAlways: true}
	threeServers = harness.Options{SyncAlways: true, Cluster: true}
)

// A door is a way for a command to reach dispatch.
type door func(conn *nats.Conn, ref contracts.Ref, verb contracts.Verb, body []byte) error

// byAPI makes a request, but does not wait for the receipt: that may come after what is
// measured, and the thread's commits say as much.
func byAPI(conn *nats.Conn, ref contracts.Ref, verb contracts.Verb, body []byte) error {
	return conn.PublishRequest(contracts.APISubject(ref, verb), receipts, body)
}

// byInbox stores the command.
func byInbox(conn *nats.Conn, ref contracts.Ref, verb contracts.Verb, body []byte) error {
	return conn.Publish(contracts.CommandSubject(ref, verb), body)
}

const receipts = "_INBOX.bench.receipts"

// hearReceipts makes the server deliver them, as it would to any client.
func hearReceipts(b *testing.B, conn *nats.Conn) {
	b.Helper()
	_, err := conn.Subscribe(receipts, func(*nats.Msg) {})
	require.NoError(b, err)
}

func trivialAgent(b *testing.B) string {
	b.Helper()
	return harness.Program(b, "bench/cmd/trivial")
}

// startTrivial starts a deployment with the agent named trivial.
func startTrivial(b *testing.B, options harness.Options) *harness.Deployment {
	b.Helper()
	options.Config = fmt.Sprintf(`
agents: {trivial: {command: [%q]}}
approval: {rules: [{decision: allow, command: "go test *"}]}
execution: {max_environments: 256}`, trivialAgent(b))
	d := harness.Start(b, options)
	// The benchmarks send each request once, so a new cluster must have elected its leaders.
	_, err := d.Client.Do(b.Context(), "none", new(contracts.Resume))
	require.ErrorContains(b, err, "none")
	return d
}

func belay(store harness.Options, send door) starter {
	return func(b *testing.B) contender {
		b.Helper()
		return belayTurns(b, startTrivial(b, store), send, trivial.Answer)
	}
}

func belayTurns(b *testing.B, d *harness.Deployment, send door, prompt string) contender {
	b.Helper()
	body, err := contracts.JSON.Marshal(toTrivial(prompt))
	require.NoError(b, err)
	return overNATS(b, d.Conn, send, body, func(commit []byte, reply *string) (over bool, err error) {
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

func floor(store harness.Options) starter {
	return func(b *testing.B) contender {
		b.Helper()
		url, replicas := harness.StartServer(b, store).URL(), 1
		if store.Cluster {
			replicas = harness.ClusterSize
		}
		startFloor(b, "dispatch", url, strconv.Itoa(replicas))
		startFloor(b, "node", url, trivialAgent(b))
		conn, err := nats.Connect(url)
		require.NoError(b, err)
		b.Cleanup(conn.Close)
		return overNATS(b, conn, byAPI, []byte(trivial.Answer), func(commit []byte, reply *string) (bool, error) {
			*reply = string(commit)
			return *reply != trivial.Answer && *reply != "claim", nil
		})
	}
}

func startFloor(b *testing.B, args ...string) {
	b.Helper()
	cmd := exec.CommandContext(context.Background(), harness.Program(b, "bench/cmd/floor"), args...)
	stdin, _ := cmd.StdinPipe() // These fail only once it has started.
	stdout, _ := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	require.True(b, bufio.NewScanner(stdout).Scan(), "the floor did not get ready")
}

// overNATS sends a message, and reads the thread's live commits until the turn is over.
func overNATS(b *testing.B, conn *nats.Conn, send door, body []byte, read func(commit []byte, reply *string) (over bool, err error)) contender {
	b.Helper()
	hearReceipts(b, conn)
	live := map[string]*nats.Subscription{}
	for _, thread := range threadNames {
		var err error
		live[thread], err = conn.SubscribeSync(contracts.LiveSubject(contracts.Ref{Project: "p", Thread: thread}))
		require.NoError(b, err)
	}
	return func(thread string) (reply string, err error) {
		err = send(conn, contracts.Ref{Project: "p", Thread: thread}, contracts.VerbSend, body)
		for over := false; !over && err == nil; {
			var msg *nats.Msg
			if msg, err = live[thread].NextMsg(harness.Patience); err == nil {
				over, err = read(msg.Data, &reply)
			}
		}
		return reply, err
	}
}

// startDirect stores nothing.
func startDirect(b *testing.B) contender {
	b.Helper()
	agents := &trivial.Pool{Program: trivialAgent(b)}
	b.Cleanup(agents.Close)
	return func(thread string) (string, error) { return agents.Prompt(thread, trivial.Answer) }
}
