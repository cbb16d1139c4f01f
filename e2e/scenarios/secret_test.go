package scenarios

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

const (
	passedKey = "Zq8vLw2Xn5Rt7Yb1Kc4Md9Pf3Hg6Js0A" //nolint:gosec // It opens nothing.
	keyMarker = "[masked:ACME]"
)

func TestAKeyThatBelayPassedInIsStoredAndSentNowhere(t *testing.T) {
	const setupKey, password = "Hg6Js0AKc4Md9Pf3Rt7Yb1Zq", "pr0xy-Pa55"
	hooks := newReceiver(t)
	d, thread := start(t, harness.Options{
		NodeEnv: []string{"ACME=" + passedKey, "REGISTRY=" + setupKey, "WHERE=us-east-1", "GATE=http://me:" + password + "@127.0.0.1:1"},
		Config: fmt.Sprintf(`
agents: {puppet: {pass_env: [ACME, WHERE, GATE]}}
execution: {repositories: [{url: "**", setup: env, pass_env: [REGISTRY]}]}
approval: {webhooks: [%s], rules: [{command: "rm *", decision: deny}]}`, hooks.entry),
	})
	nextHook := func() string {
		hook := hooks.next(t)
		hook.status <- http.StatusNoContent
		return string(hook.body)
	}
	thread.Setup.Workspace.Repo = harness.Repository(t, "echo one >file")
	turn := begin(d, thread, "work")
	require.Contains(t, setupOutput(thread, "r1"), "REGISTRY=[masked:REGISTRY]\n")

	// An approval shows the marker, and the policy still sees what the command does.
	ask := turn.Ask("c1", "curl -u me:"+passedKey+" localhost")
	require.Contains(t, nextHook(), "curl -u me:"+keyMarker+" localhost")
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	turn.Ask("c2", "K="+passedKey+" rm -rf .")
	require.Equal(t, "denied", thread.AwaitVerdict("q2"))

	// The output is so large that it is set aside.
	printed := fmt.Sprintf("ACME=%s\nWHERE=us-east-1\nGATE=http://me:%s@127.0.0.1:1\n%s\n", passedKey, password, setupKey)
	encoded := base64.StdEncoding.EncodeToString([]byte(passedKey))
	turn.Update(puppet.Result("c1", strings.Repeat(printed+encoded+"\n", 500)))
	result := thread.AwaitResult("c1")
	require.NotNil(t, result.Whole)
	require.Contains(t, result.Output, "ACME="+keyMarker+"\nWHERE=us-east-1\nGATE=http://me:[masked:GATE]@127.0.0.1:1\n[masked:REGISTRY]\n"+keyMarker)

	// The first piece has been stored when the second comes, with a subagent's in between.
	turn.Say("the aardvark is " + passedKey[:9])
	thread.Await("agent.text")
	helper := turn.Spawn("helper")
	helper.Say(passedKey)
	helper.End()
	turn.Say(passedKey[9:] + ".")
	turn.Fail("401 for " + passedKey)
	require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, keyMarker)
	require.Equal(t, "the aardvark is "+keyMarker+".", thread.Reply("r1"))
	require.Contains(t, nextHook(), "401 for "+keyMarker)
	d.Until("the reply is found", func() bool {
		found, err := d.Client.Search(t.Context(), contracts.SearchQuery{Text: "aardvark"})
		return err == nil && len(found.Hits) > 0 && strings.Contains(found.Hits[0].Excerpt, keyMarker)
	})

	begin(d, thread, "again").Crash("dying with " + passedKey)
	require.Contains(t, thread.RequireEnd("r2", contracts.RunFailed).Error, "dying with "+keyMarker)
	require.Contains(t, nextHook(), "dying with "+keyMarker)
	traces := d.Traces(keyMarker, passedKey[:9], passedKey[9:], encoded[:16], setupKey, password)
	require.Regexp(t, `BELAY_EVENTS`, strings.Join(traces[keyMarker], " "), "the search reads the journal")
	require.Regexp(t, `OBJ_`, strings.Join(traces[keyMarker], " "), "and the objects")
	delete(traces, keyMarker)
	require.Empty(t, traces)
}

func TestAKeyIsMaskedInATasksPromptResultAndPatch(t *testing.T) {
	d, thread := start(t, harness.Options{NodeEnv: []string{"ACME=" + passedKey}, Config: "agents: {puppet: {pass_env: [ACME]}}"})
	tools := begin(d, thread, "work").Tools()
	task := delegateApart(d, tools, "use "+passedKey)
	require.Equal(t, "use "+keyMarker, task.Text())
	harness.Sh(t, task.Dir, `echo "$1" >notes`, passedKey)
	endWith(task, "used "+passedKey)

	ended := tools.Tasks("wait_task", about("c1"))()[0]
	require.Equal(t, "used "+keyMarker, ended.Result)
	require.Contains(t, ended.Diff.Text, "+"+keyMarker+"\n")
	patch, err := os.ReadFile(ended.Diff.File)
	require.NoError(t, err)
	require.Equal(t, ended.Diff.Text, string(patch))
}
