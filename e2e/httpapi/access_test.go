package httpapi

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// eachRoute visits the operations in the served document, with the path as it is there.
func eachRoute(u user, visit func(method, route string)) {
	document := ok[struct {
		Paths map[string]map[string]any `json:"paths"`
	}](u.get("/v1/openapi.json"))
	require.Greater(u.t, len(document.Paths), len(contracts.CommandVerbs()))
	for route, methods := range document.Paths {
		for method := range methods {
			visit(strings.ToUpper(method), route)
		}
	}
}

func fill(route, project, object string) string {
	return strings.NewReplacer("{project}", project, "{thread}", "main", "{object}", object).Replace(route)
}

func TestEachRoleHasItsLimits(t *testing.T) {
	_, as := start(t)
	roles := []string{"viewer", "sender", "approver", "admin"}
	eachRoute(as("viewer"), func(method, route string) {
		needs := "sender"
		switch verb := path.Base(route); {
		case method == http.MethodGet:
			needs = "viewer"
		case verb == "answer", verb == "revoke":
			needs = "approver"
		case verb == "recover", verb == "redact", verb == "delete":
			needs = "admin"
		}
		for rank, role := range roles {
			a := as(role).do(method, fill(route, "default", "none"), "")
			if rank < slices.Index(roles, needs) {
				a.problem(403, "forbidden", "the role "+needs)
			} else {
				require.Contains(t, []int{200, 400, 404}, a.status, "%s by %s: %s", route, role, a.body)
			}
		}
	})
	require.Contains(t, as("sender").get("/v1/status").body, `"name":"sender","roles":{"default":"sender"}`)
}

func TestAStrangerLearnsNothingOfAProject(t *testing.T) {
	d, as := start(t)
	sender, stranger, thread := as("sender"), as("stranger"), d.Thread("main", "puppet")
	const page = "<html>zebra</html>"
	object := ok[contracts.Attachment](sender.post(mainThread+"/attachments?name=page.html", page)).Object
	sender.command("send", `{"agent": "puppet", "title": "zebra", "text": "zebra", "attachments": [{"object": "`+object+`"}]}`)
	turn := d.Puppet.Turn()
	turn.Ask("c1", "rm zebra")
	turn.Ask("c2", "touch zebra")
	thread.AwaitPending("q1")
	thread.AwaitPending("q2")
	thread.Do(&contracts.Answer{Request: "q1", Decision: contracts.Deny, Remember: contracts.ScopeProject})
	sender.command("schedule", `{"text": "zebra", "cron": "0 0 1 1 *"}`)
	for _, list := range []string{"threads", "requests", "audit", "schedules", "search?text=zebra"} {
		require.Contains(t, sender.get(project+"/"+list).body, "zebra", list)
	}
	download := sender.get(project + "/objects/" + object)
	require.Equal(t, page, download.body)
	require.Equal(t, "application/octet-stream", download.header.Get("Content-Type"))
	require.Equal(t, "attachment", download.header.Get("Content-Disposition"))
	require.Equal(t, "nosniff", download.header.Get("X-Content-Type-Options"))

	eachRoute(stranger, func(method, route string) {
		require.Equal(t, http.StatusUnauthorized, as("nobody").do(method, fill(route, "default", object), "").status, route)
		require.NotContains(t, stranger.do(method, fill(route, "other", object), "").body, "zebra", route)
		if strings.Contains(route, "{project}") {
			hidden := stranger.do(method, fill(route, "default", object), "")
			hidden.problem(404, "not_found", "no such project")
			require.Equal(t, stranger.do(method, fill(route, "missing", object), "").body, hidden.body)
		}
	})
	require.Empty(t, ok[contracts.SearchPage](stranger.get("/v1/projects/other/search?text=zebra")).Hits)
	require.Zero(t, ok[contracts.ProjectUsage](stranger.get("/v1/projects/other/usage")).Runs)
	require.JSONEq(t, `{"projects": ["other"]}`, stranger.get("/v1/projects").body)
	require.NotContains(t, stranger.get("/v1/nodes").body, "main")
	thread.AwaitStop(thread.Stop())
}
