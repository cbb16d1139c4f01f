package projection

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestAProjectSeesNothingOfAnother(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.raise(contracts.Ref{Project: "other", Thread: "a"}, 1, "ls")
	assert.JSONEq(t, `{"threads": []}`, w.ask(contracts.VerbThreads, ""))
	assert.JSONEq(t, `{"requests": []}`, w.ask(contracts.VerbRequests, ""))
}

func TestAQuerySeesTheCommitBeforeIt(t *testing.T) {
	w := newWorld(t)
	w.start()
	for i := range 50 {
		sent := w.send(ref(fmt.Sprint("t", i%7)))
		require.Equal(t, []contracts.Summary{sent}, w.threads(`{"limit": 1}`).Threads)
	}
}

func TestThreadsArePagedByActivityAndFiltered(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.raise(ref("asks"), 1, "ls")
	a, b, c := w.send(ref("a")), w.send(ref("b")), w.send(ref("c"))

	first := w.threads(`{"status": "Starting", "limit": 2}`)
	assert.Equal(t, []contracts.Summary{c, b}, first.Threads)
	w.send(ref("newer"))
	second := w.threads(fmt.Sprintf(`{"status": "starting", "limit": 1, "cursor": %q}`, first.Next))
	assert.Equal(t, contracts.ThreadPage{Threads: []contracts.Summary{a}}, second)
}

func TestRequestsArePagedInTheOrderRaisedUntilSettled(t *testing.T) {
	w := newWorld(t)
	w.start()
	open := slices.Concat(w.raise(ref("z"), 12, "ls"), w.raise(ref("a"), 2, "pwd"))

	first := w.requests(`{"limit": 10}`)
	assert.Equal(t, open[:10], first.Requests)
	w.command(ref("z"), contracts.VerbAnswer, `{"request": "q10", "decision": "deny"}`)
	assert.Equal(t, contracts.RequestPage{Requests: open[10:]}, w.requests(fmt.Sprintf(`{"cursor": %q}`, first.Next)))
	assert.Equal(t, slices.Concat(open[:9], open[10:]), w.requests("").Requests)
}

func TestAPageEndsEarlyToFitTheAnswer(t *testing.T) {
	w := newWorld(t)
	w.start()
	var open []contracts.Request
	for _, name := range []string{"a", "b", "c"} {
		// Quotes are twice as large in JSON as they are in the database.
		open = append(open, w.raise(ref(name), 10, strings.Repeat(`"`, 20<<10))...)
	}
	first := w.requests("")
	require.NotEmpty(t, first.Next)
	assert.Equal(t, open, append(first.Requests, w.requests(fmt.Sprintf(`{"cursor": %q}`, first.Next)).Requests...))
}

func TestBadQueriesAreRefused(t *testing.T) {
	w := newWorld(t)
	w.start()
	ofThreads := new(cursor{thread: "a"}).format(contracts.VerbThreads)
	for _, c := range []struct {
		verb       contracts.Verb
		body, want string
	}{
		{"thread", "", "use one of threads, requests, audit, schedules"},
		{"audit", `{"thread": "a.*"}`, "thread"},
		{"threads", "{", "not valid JSON"},
		{"threads", `{"status": "' OR 1 --"}`, "use one of idle, starting"},
		{"threads", `{"limit": -1}`, "a whole number"},
		{"threads", `{"cursor": "!"}`, "no cursor for threads"},
		{"requests", `{"cursor": "` + ofThreads + `"}`, "no cursor for requests"},
		{"requests", `{"status": "idle"}`, "unknown field"},
	} {
		reply := w.ask(c.verb, c.body)
		assert.Contains(t, reply, `"code":"invalid"`)
		assert.Contains(t, reply, c.want)
	}
}
