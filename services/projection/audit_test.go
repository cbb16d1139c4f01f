package projection

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

func (w *world) audit(format string, args ...any) contracts.AuditPage {
	w.Helper()
	return answer[contracts.AuditPage](w, contracts.VerbAudit, fmt.Sprintf(format, args...))
}

func TestTheAuditSaysWhoDecidedWhat(t *testing.T) {
	w := newWorld(t)
	stop := w.start()
	w.raise(ref("a"), 3, "ls")
	w.raise(ref("b"), 1, "pwd")
	other := contracts.Ref{Project: "other", Thread: "a"}
	w.raise(other, 1, "id")

	w.command(other, contracts.VerbStop, `{}`)
	w.command(ref("b"), contracts.VerbAnswer, `{"request": "q1", "decision": "deny", "actor": "ada", "reason": "no"}`)
	w.submit(ref("a"), thread.Verdict{Request: "q2", Decision: contracts.Allow, Rule: "reads"})
	w.command(ref("a"), contracts.VerbStop, `{"actor": "bob"}`)
	// During a teardown, one commit both raises a request and cancels it.
	late := &contracts.RequestRaised{Ask: contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{Command: "late"}}}
	w.submit(ref("a"), thread.Report{Node: "n1", Report: wire.Report{Incarnation: "i1", Epoch: 1, Number: 3, Items: []wire.Item{{Asked: late}}}})

	all := w.audit("").Entries
	var lines []string
	for _, e := range all {
		lines = append(lines, fmt.Sprintf("%s %s %s %s: %s by=%s rule=%s", e.Thread, e.ID, e.Agent, e.Command, e.Outcome, e.By, e.Rule))
	}
	require.Equal(t, []string{
		"b q1 shell pwd: denied by=ada rule=",
		"a q2 shell ls: allowed by=policy rule=reads",
		"a q1 shell ls: cancelled by= rule=",
		"a q3 shell ls: cancelled by= rule=",
		"a q4 shell late: cancelled by= rule=",
	}, lines)

	first := w.audit(`{"limit": 3}`)
	assert.Equal(t, all[:3], first.Entries)
	assert.Equal(t, contracts.AuditPage{Entries: all[3:]}, w.audit(`{"cursor": %q}`, first.Next), "a page can end within a commit")
	assert.Equal(t, all[:1], w.audit(`{"thread": "b"}`).Entries)
	assert.Equal(t, all[2:], w.audit(`{"since": %q}`, all[2].Time.Format(time.RFC3339Nano)).Entries)
	assert.Empty(t, w.audit(`{"since": "9999-01-01T00:00:00Z"}`).Entries)

	stop()
	require.NoError(t, removeDatabase(w.database()))
	w.start()
	assert.Equal(t, all[3:], w.audit(`{"cursor": %q}`, first.Next).Entries, "a cursor outlives a rebuild")
}
