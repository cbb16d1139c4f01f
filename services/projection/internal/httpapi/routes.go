package httpapi

import (
	"context"
	"net/http"
	"reflect"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/model"
)

const (
	projectPath = "/v1/projects/{project}"
	threadPath  = projectPath + "/threads/{thread}"

	mediaJSON    = "application/json"
	mediaProblem = "application/problem+json"
	mediaStream  = "text/event-stream"
	mediaBytes   = "application/octet-stream"
)

// route is one operation, as it is served and as it is documented.
type route struct {
	id, method, path, summary string
	// role is what it takes in the path's project.
	role access.Role
	// query is a struct. The body is nil if there is none.
	query, body, answer reflect.Type
	// command is set if it takes an Idempotency-Key, and streams if it can answer with SSE.
	command, streams bool
	serve            func(context.Context, *call) error
}

// none is the query of a route that has no parameters.
type none struct{}

// file stands for a body that is bytes, and not JSON.
type file struct{}

func routes() []route {
	all := []route{
		get("status", "/v1/status", "Who is asking, how far this replica has come, and whether the store takes writes", status),
		get("openapi", "/v1/openapi.json", "This document", openAPI),
		get("nodes", "/v1/nodes", "The nodes, by name", nodes),
		get("projects", "/v1/projects", "The projects that you may see", projects),

		get("threads", projectPath+"/threads", "Threads, latest first", fresh(model.Reader.Threads)),
		get("requests", projectPath+"/requests", "Open requests, oldest first", fresh(model.Reader.Requests)),
		get("audit", projectPath+"/audit", "Settled requests, oldest first", fresh(model.Reader.Audit)),
		get("schedules", projectPath+"/schedules", "The schedules of all threads", fresh(model.Reader.Schedules)),
		get("search", projectPath+"/search", "Passages that have all the words", fresh(model.Reader.Search)),
		get("usage", projectPath+"/usage", "The tokens and costs that agents have reported", fresh(model.Reader.Usage)),
		get("grants", projectPath+"/grants", "Remembered decisions, oldest first", grants),
		get("policy", projectPath+"/policy", "The state of the approval rules", policy),
		post[contracts.Revocation]("revoke", projectPath+"/revoke", "End a grant", access.Approver, revoke),
		raw[none, file]("object", projectPath+"/objects/{object...}", "An attachment, or an output that was stored aside", object),

		get("thread", threadPath, "The state of a thread, or of one of its children", thread),
		get("threadSchedules", threadPath+"/schedules", "A thread's schedules", threadSchedules),
		streaming(raw[contracts.EventsQuery, contracts.EventPage]("events", threadPath+"/events", "A page of events, or a stream of them", events)),
		get("changes", threadPath+"/changes", "The checkpoints between which a thread, or one run, changed files", changes),
		raw[contracts.ChangesQuery, file]("diff", threadPath+"/diff", "Those changes as a patch to read, with binary files only named", diff),
		raw[exportQuery, file]("export", threadPath+"/export", "All changes since the base, in the format patch (the default) or bundle", export),
		post[file]("attach", threadPath+"/attachments", "Upload a file for a later message", access.Sender, attach),
	}
	for _, verb := range contracts.CommandVerbs() {
		all = append(all, commandRoute(verb))
	}
	return all
}

// raw makes a GET route whose handler writes the answer, an A, by itself.
func raw[Q, A any](id, path, summary string, handle func(context.Context, *call, Q) error) route {
	return route{
		id: id, method: http.MethodGet, path: path, summary: summary, role: access.Viewer,
		query: reflect.TypeFor[Q](), answer: reflect.TypeFor[A](),
		serve: func(ctx context.Context, c *call) error {
			var query Q
			if no := parseQuery(c.r.URL.RawQuery, &query); no != nil {
				return no
			}
			return handle(ctx, c, query)
		},
	}
}

func get[Q, A any](id, path, summary string, handle func(context.Context, *call, Q) (A, error)) route {
	return raw[Q, A](id, path, summary, func(ctx context.Context, c *call, query Q) error {
		answer, err := handle(ctx, c, query)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, mediaJSON, answer)
	})
}

// post makes a route whose handler reads the body, a B.
func post[B, Q, A any](id, path, summary string, role access.Role, handle func(context.Context, *call, Q) (A, error)) route {
	r := get(id, path, summary, handle)
	r.method, r.role, r.body = http.MethodPost, role, reflect.TypeFor[B]()
	return r
}

func streaming(r route) route {
	r.streams = true
	return r
}
