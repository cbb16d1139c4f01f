package httpapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/blob"
)

func TestEveryVerbWorks(t *testing.T) {
	d, as := start(t)
	sender, approver, thread := as("sender"), as("approver"), d.Thread("main", "puppet")
	sender.command("send", `{"agent": "puppet", "text": "hello", "actor": "someone else"}`)
	require.Equal(t, "sender", thread.Await("message.queued").Actor)
	turn := d.Puppet.Turn()

	ask := turn.Ask("c1", "make")
	thread.AwaitPending("q1")
	require.Len(t, ok[contracts.RequestPage](sender.get(project+"/requests")).Requests, 1)
	approver.command("answer", `{"request": "q1", "decision": "allow", "remember": "project"}`)
	require.Equal(t, "allow", ask.Outcome())
	approver.post(mainThread+"/answer", `{"request": "q1", "decision": "deny"}`).problem(409, "already_settled", "approver")
	require.Equal(t, "approver", ok[contracts.AuditPage](sender.get(project + "/audit?thread=main&since=2020-01-01T00:00:00Z")).Entries[0].By)
	var grants []contracts.Grant
	d.Until("the grant is listed", func() bool {
		grants = ok[contracts.GrantPage](sender.get(project + "/grants")).Grants
		return len(grants) == 1
	})
	revoked := ok[contracts.Grant](approver.post(project+"/revoke", fmt.Sprintf(`{"grant": %q, "actor": "someone else"}`, grants[0].ID)))
	require.Equal(t, "approver", revoked.RevokedBy)
	require.Len(t, ok[contracts.GrantPage](sender.get(project+"/grants?revoked=true")).Grants, 1)

	for _, id := range []string{"a", "b", "c"} {
		sender.command("send", fmt.Sprintf(`{"text": %q, "mode": "queue"}`, id), "Idempotency-Key", id)
	}
	queue := ok[contracts.Thread](sender.get(mainThread)).Queue
	sender.command("edit", fmt.Sprintf(`{"message": %q, "text": "A"}`, queue[0].ID))
	sender.command("move", fmt.Sprintf(`{"message": %q}`, queue[0].ID))
	sender.command("remove", fmt.Sprintf(`{"message": %q}`, queue[1].ID))
	require.Equal(t, []string{"c", "A"}, thread.Queue())

	sender.command("schedule", `{"id": "later", "text": "again", "cron": "0 0 1 1 *"}`)
	require.Len(t, ok[contracts.ScheduleList](sender.get(mainThread+"/schedules")).Schedules, 1)
	require.Len(t, ok[contracts.SchedulePage](sender.get(project+"/schedules")).Schedules, 1)
	sender.command("unschedule", `{"schedule": "later"}`)
	require.Empty(t, ok[contracts.SchedulePage](sender.get(project+"/schedules")).Schedules)

	sender.command("promote", fmt.Sprintf(`{"message": %q}`, queue[0].ID))
	require.Contains(t, d.Puppet.Turn().Text(), "A")
	thread.AwaitStop(sender.command("stop", ""))
	require.True(t, ok[contracts.Thread](sender.get(mainThread)).Held)
	sender.command("resume", "")
	d.Puppet.Turn().End()
	thread.RequireEnd("r3", contracts.RunCompleted)
	require.EqualValues(t, 3, ok[contracts.ProjectUsage](sender.get(project+"/usage")).Runs)

	// There is no quarantine to lift, so it gets what dispatch says over NATS.
	recovery := as("admin").post(mainThread+"/recover", "")
	require.Contains(t, recovery.body, fmt.Sprintf(`"status":%q`, thread.Try(new(contracts.Recover)).Status))
}

func TestAKeyMakesARetrySafeEvenWhileDispatchIsDown(t *testing.T) {
	d, as := start(t)
	sender, thread := as("sender"), d.Thread("main", "puppet")
	first := sender.command("send", hello, "Idempotency-Key", "one")
	require.Equal(t, "one", first.ID)
	require.Equal(t, first, sender.command("send", hello, "Idempotency-Key", "one"))
	sender.post(mainThread+"/send", `{"text": "other"}`, "Idempotency-Key", "one").problem(422, "id_conflict", "")
	sender.post(mainThread+"/send", `{"id": "x", "text": "other"}`, "Idempotency-Key", "y").problem(400, "invalid", "differ")
	d.Puppet.Turn().End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	d.Dispatch.Stop()
	require.Equal(t, contracts.RunCompleted, ok[contracts.Thread](sender.get(mainThread)).LastOutcome)
	down := sender.get(mainThread + "/schedules")
	down.problem(503, "unavailable", "dispatch")
	require.NotEmpty(t, down.header.Get("Retry-After"))
	stored := sender.post(mainThread+"/send", hello, "Idempotency-Key", "two")
	require.Equal(t, http.StatusAccepted, stored.status)
	require.Contains(t, stored.body, `"id":"two"`)

	d.Dispatch.Start()
	d.Puppet.Turn().End()
	sender.command("send", hello, "Idempotency-Key", "two")
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Len(t, harness.All[*contracts.MessageQueued](thread), 2)
}

func TestAThreadSaysWhatItWaitsFor(t *testing.T) {
	_, as := start(t)
	u := as("sender")
	u.command("send", `{"agent": "puppet", "text": "hello", "pool": "empty"}`)
	require.Contains(t, u.get(mainThread).body, `"waits_for":{"pool":"empty"`)
	u.command("stop", "")
	require.Nil(t, ok[contracts.Thread](u.get(mainThread)).WaitsFor)
}

func TestBadInputGetsAProblemThatNamesTheRemedy(t *testing.T) {
	_, as := start(t)
	u := as("admin")
	receipt := u.post(mainThread+"/send", `{"id": "x", "txet": "hi"}`).problem(400, "invalid", "the fields are")
	require.Equal(t, "x", receipt.ID)
	require.Equal(t, contracts.Refused, u.post(mainThread+"/stop", "").problem(404, "not_found", "").Status)
	u.post(mainThread+"/send", "{").problem(400, "invalid", "not valid JSON")
	u.post(mainThread+"/send", hello, "Idempotency-Key", "belay:x").problem(400, "invalid", "belay:")
	u.post(mainThread+"/send", strings.Repeat(" ", contracts.MaxBody+1)).problem(413, "too_large", "attachments")
	u.post(mainThread+"/sned", "").problem(404, "not_found", "send")
	u.get(mainThread+"/send").problem(405, "method_not_allowed", "use POST")
	u.get("/v1/threads").problem(404, "not_found", "openapi.json")
	u.get("/v1/status?x=1").problem(400, "invalid", "takes none")
	u.get(project+"/threads/a.b").problem(400, "invalid", "no thread name")
	u.get(project+"/threads?lmit=1").problem(400, "invalid", "cursor, limit, node, status")
	u.get(project+"/threads?limit=-1").problem(400, "invalid", "whole number")
	u.get(project+"/threads?limit=1&limit=2").problem(400, "invalid", "once")
	u.get(project+"/threads?limit=%zz").problem(400, "invalid", "percent-encode")
	u.get(project+"/threads?status=asleep").problem(400, "invalid", "idle")
	u.get(project+"/threads?cursor=x").problem(400, "invalid", "cursor")
	u.get(project+"/grants?revoked=maybe").problem(400, "invalid", "true or false")
	u.get(project+"/audit?since=yesterday").problem(400, "invalid", "a time like")
	u.get(project+"/objects/none").problem(404, "not_found", "no object")
	u.get(mainThread).problem(404, "not_found", "")
	u.get(mainThread+"/events", "Accept", "text/event-stream").problem(404, "not_found", "")
	u.get(mainThread+"/events", "Accept", "text/event-stream", "Last-Event-ID", "x").problem(400, "invalid", "Last-Event-ID")
}

func TestAnUploadToADeletedThreadIsRefused(t *testing.T) {
	d, as := start(t)
	u := as("admin")
	u.command("send", `{"agent": "puppet", "text": "hello", "pool": "empty"}`)
	u.command("stop", "")
	u.command("delete", "")
	u.post(mainThread+"/attachments?name=plan.txt", "the plan").problem(410, "deleted", "was deleted")
	objects, err := blob.List(t.Context(), d.JS, contracts.DefaultProject)
	require.NoError(t, err)
	require.Empty(t, objects)
}
