package natscli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConversation(t *testing.T) {
	_, th := start(t, "")
	assert.Contains(t, th.run("micro", "ls"), "belay")
	headers := th.subscribe("belay.live.>", "--headers-only")
	decoded := th.subscribe("belay.live.>", "--translate", "belay decode")

	const send = `{"id": "m1", "agent": "shell", "text": "echo made-$((6*7))"}`
	sent := th.do("send", send)
	assert.Equal(t, receipt{ID: "m1", Status: "accepted", Message: "m1", Run: "r1", Seq: sent.Seq}, sent)
	assert.Equal(t, sent, th.do("send", send), "a retry gets the first receipt")

	th.await("request.pending")
	state := ask[struct {
		Status   string
		Requests []struct{ Request, Command string }
	}](th.cli, "get", "")
	assert.Equal(t, "waiting", state.Status)
	require.Len(t, state.Requests, 1)
	assert.Equal(t, "echo made-$((6*7))", state.Requests[0].Command)

	th.do("answer", fmt.Sprintf(`{"request": %q, "decision": "allow"}`, state.Requests[0].Request))
	assert.Equal(t, "completed", th.await("run.ended").Data["outcome"])
	assert.Contains(t, th.said("r1"), "made-42\n")
	assert.Equal(t, "already_settled", ask[receipt](th.cli, "answer", `{"request": "q1", "decision": "deny"}`).Code)

	th.do("stop", "")
	th.await("stop.settled")
	assert.Equal(t, "idle", ask[object](th.cli, "get", "")["status"])

	var story, told []string
	for _, e := range th.events {
		story = append(story, e.Type)
	}
	for len(told) < len(story) {
		_, types, _ := strings.Cut(headers.until("Belay-Events:"), ":")
		told = append(told, strings.Fields(strings.ReplaceAll(types, ",", " "))...)
	}
	assert.Equal(t, story, told)

	var first struct{ Events []event }
	require.NoError(t, json.Unmarshal([]byte(decoded.until(`"thread.created"`)), &first))
	assert.Equal(t, th.events[:sent.Seq], first.Events)
	decoded.until("made-42")
	decoded.until(`"stop.settled"`)
}

func TestStopShowsInNATSUntilTheTeardownIsDone(t *testing.T) {
	d, th := start(t, "execution: {node: n1, cancel_grace: 10m, kill_grace: 10m, stop_timeout: 10m}")
	// The child ignores SIGTERM, and lives until it reads a line from the gate.
	path := filepath.Join(t.TempDir(), "gate")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	gate, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer gate.Close()
	th.do("send", fmt.Sprintf(`{"agent": "shell", "text": "(trap '' TERM; echo holding; read _) <'%s' & wait"}`, path))
	th.approve()
	for !strings.Contains(th.said("r1"), "holding") {
		th.await("agent.text")
	}

	th.do("stop", `{"id": "s1"}`)
	th.await("tool.ended")
	th.poll("no Stop marker", func() bool { return th.has("belay_stops") })
	marker := read[object](th.cli, "kv", "get", "belay_stops", key, "--raw")
	assert.Subset(t, marker, object{"stop": "s1", "run": "r1", "node": "n1", "epoch": 1.0})
	lease := read[object](th.cli, "kv", "get", "belay_leases", key, "--raw")
	assert.Subset(t, lease, object{"node": "n1", "epoch": 1.0})
	assert.Equal(t, 1, th.unacked("pool-default"))
	assert.Equal(t, "stopping", ask[object](th.cli, "get", "")["status"])

	_, err = gate.WriteString("go\n")
	require.NoError(t, err)
	assert.Subset(t, th.await("stop.settled").Data, object{"stop": "s1", "outcome": "stopped"})
	assert.Empty(t, d.AgentProcesses())
	assert.False(t, th.has("belay_leases"))
	th.poll("the Stop marker stays", func() bool { return !th.has("belay_stops") })
	th.poll("the work stays unacked", func() bool { return th.unacked("pool-default")+th.unacked("node-n1") == 0 })
}

// has reports whether a bucket has the thread's key.
func (th *thread) has(bucket string) bool {
	th.t.Helper()
	out, ok := th.try("kv", "get", bucket, key, "--raw")
	if !ok {
		require.Contains(th.t, out, "key not found")
	}
	return ok
}

func (th *thread) unacked(consumer string) int {
	th.t.Helper()
	return read[struct {
		Unacked int `json:"num_ack_pending"`
	}](th.cli, "consumer", "info", "BELAY_RUNS", consumer, "--json").Unacked
}
