package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// verdictOn makes a call, and returns what screening came to: allowed, denied or pending.
func verdictOn(thread *harness.Thread, turn *puppet.Turn, call puppet.Object) string {
	id := fmt.Sprint("c", len(harness.All[*contracts.ToolStarted](thread))+1)
	call["toolCallId"] = id
	turn.AskFor(call)
	request := harness.Await[*contracts.RequestRaised](thread, harness.Where(func(r *contracts.RequestRaised) bool { return r.Call == id }))
	return thread.AwaitVerdict(request.ID)
}

func executing(command string) puppet.Object { return puppet.Planned("", command) }

func TestEveryPartOfACommandMustBeAllowed(t *testing.T) {
	d, thread := start(t, harness.Options{Config: `
approval:
  rules:
    - {decision: allow, command: "ls *"}
    - {decision: deny, command: "git push *"}`})
	turn := begin(d, thread, "work")
	for verdict, commands := range map[string][]string{
		"allowed": {"ls", "ls -l src", "ls a && ls b", "ls | ls", `bash -lc "ls -l"`},
		"denied":  {"ls && git push", "ls; git push origin", "touch x | git push", "ls\ngit push", "ls $(git push)"},
		"pending": {
			"ls && touch x", "ls; touch x", "ls | touch x", "ls\ntouch x", "ls > x",
			"ls $(touch x)", "ls `touch x`", "ls <(touch x)", "$LS", `ls "unclosed`,
		},
	} {
		for _, command := range commands {
			assert.Equal(t, verdict, verdictOn(thread, turn, executing(command)), command)
		}
	}
}

func TestALinkOutOfAnAllowedPathIsNotAllowed(t *testing.T) {
	d, thread := start(t, harness.Options{Config: `
approval:
  rules:
    - {decision: allow, kind: edit, path: "src/**"}
    - {decision: allow, command: "echo *"}
    - {decision: deny, path: src/key}`})
	turn := begin(d, thread, "work")
	src, outside := filepath.Join(turn.Dir, "src"), t.TempDir()
	require.NoError(t, os.Mkdir(src, 0o700))
	require.NoError(t, os.Symlink(outside, src+"/out"))
	require.NoError(t, os.Symlink(outside+"/new", src+"/dangling"))
	require.NoError(t, os.Symlink("main.go", src+"/inside"))

	for path, verdict := range map[string]string{
		"main.go": "allowed", "inside": "allowed",
		"out/main.go": "pending", "dangling": "pending", "out/../main.go": "pending", "../main.go": "pending",
	} {
		assert.Equal(t, verdict, verdictOn(thread, turn, puppet.Edit("", src+"/"+path)), path)
		assert.Equal(t, verdict, verdictOn(thread, turn, executing("echo x > src/"+path)), path)
	}
	require.NoError(t, os.Symlink("key", src+"/notes"))
	assert.Equal(t, "denied", verdictOn(thread, turn, executing("cat src/notes")))
}

// reload changes the configuration, and waits until approval's status meets a condition.
func reload(t *testing.T, d *harness.Deployment, config string, until func(contracts.PolicyStatus) bool) (status contracts.PolicyStatus) {
	t.Helper()
	d.Reconfigure(config)
	d.Until("approval has read the file", func() bool {
		var err error
		status, err = d.Client.Policy(t.Context())
		require.NoError(t, err)
		return until(status)
	})
	return status
}

func TestRulesAreReloadedAndABrokenFileKeepsTheLastGoodOnes(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	require.Equal(t, "pending", verdictOn(thread, turn, executing("make")))

	reload(t, d, "approval: {rules: [{decision: allow, command: make}]}", func(s contracts.PolicyStatus) bool { return s.Rules == 1 })
	require.Equal(t, "allowed", verdictOn(thread, turn, executing("make")))

	status := reload(t, d, "approval: {rules: [{decision: perhaps, command: make}]}", func(s contracts.PolicyStatus) bool { return s.Error != "" })
	require.Contains(t, status.Error, "perhaps")
	require.Equal(t, "allowed", verdictOn(thread, turn, executing("make")))
	d.Until("approval logs the fault", func() bool { return strings.Contains(d.Approval.Log(), "perhaps") })

	reload(t, d, "approval: {rules: [{decision: deny, command: make}]}", func(s contracts.PolicyStatus) bool { return s.Error == "" })
	require.Equal(t, "denied", verdictOn(thread, turn, executing("make")))
}

// awaitAudit waits until a query has a number of entries.
func awaitAudit(t *testing.T, d *harness.Deployment, query contracts.AuditQuery, entries int) []contracts.AuditEntry {
	t.Helper()
	var page contracts.AuditPage
	d.Until(fmt.Sprintf("the audit has %d entries", entries), func() bool {
		var err error
		page, err = d.Client.Audit(t.Context(), query)
		return err == nil && len(page.Entries) == entries
	})
	return page.Entries
}

func TestTheAuditSaysWhoOrWhichRuleDecidedWhatAndWhen(t *testing.T) {
	d, thread := start(t, harness.Options{Config: `approval: {rules: [{decision: deny, command: "git push *", reason: open a pull request}]}`})
	turn := begin(d, thread, "work")
	require.Equal(t, "denied", verdictOn(thread, turn, executing("git push")))
	grant := remember(t, d, thread, turn, "make", contracts.ScopeThread)
	other := d.Thread("other", "puppet")
	require.Equal(t, "pending", verdictOn(other, begin(d, other, "work"), executing("yarn")))
	other.Stop()

	entries := awaitAudit(t, d, contracts.AuditQuery{}, 3)
	var told []string
	for _, e := range entries {
		told = append(told, fmt.Sprintf("%s: %s %s by %q", e.Thread, e.Command, e.Outcome, e.By))
	}
	require.Equal(t, []string{`main: git push denied by "policy"`, `main: make allowed by "ana"`, `other: yarn cancelled by ""`}, told)
	require.Contains(t, entries[0].Rule, "git push *")
	require.Contains(t, entries[0].Reason, "open a pull request")
	require.WithinDuration(t, thread.Await("request.settled").Time, entries[0].Time, time.Millisecond)
	require.Equal(t, grant.ID, entries[1].Grant)
	require.Equal(t, entries[2:], awaitAudit(t, d, contracts.AuditQuery{Thread: "other"}, 1))

	d.Projection.Stop()
	d.Add("projection")
	require.Equal(t, entries, awaitAudit(t, d, contracts.AuditQuery{}, 3), "a new replica rebuilds the same audit")
}
