package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"slices"

	"github.com/belay-run/belay/contracts"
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
	// verb is the one that the route stands for, if any.
	verb contracts.Verb
	// role is what it takes in the path's project.
	role contracts.Role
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

// routes lists every operation. Those of verbs take their path, role and summary from the table of verbs.
func routes() []route {
	all := []route{
		get(status).at("status", "/v1/status",
			"Who is asking, how far this replica has come, and whether the store takes writes"),
		get(openAPI).at("openapi", "/v1/openapi.json", "This document"),
		get(nodes).at("nodes", "/v1/nodes", "The nodes, by name"),
		get(projects).at("projects", "/v1/projects", "The projects that you may see"),

		get(fresh(model.Reader.Threads)).of(projectVerb(contracts.VerbThreads)),
		get(fresh(model.Reader.Requests)).of(projectVerb(contracts.VerbRequests)),
		get(fresh(model.Reader.Audit)).of(projectVerb(contracts.VerbAudit)),
		get(fresh(model.Reader.Schedules)).of(projectVerb(contracts.VerbSchedules)),
		get(fresh(model.Reader.Search)).of(projectVerb(contracts.VerbSearch)),
		get(fresh(model.Reader.Usage)).of(projectVerb(contracts.VerbUsage)),
		get(grants).of(projectVerb(contracts.VerbGrants)),
		get(policy).of(projectVerb(contracts.VerbPolicy)),
		post[contracts.Revocation](revoke).of(projectVerb(contracts.VerbRevoke)),
		raw[none, file](object).at("object", projectPath+"/objects/{object...}",
			"An attachment, or an output that was stored aside"),

		get(thread).of(threadVerb(contracts.VerbGet)).at("thread", threadPath, ""),
		get(threadSchedules).of(threadVerb(contracts.VerbSchedules)).at("threadSchedules", "", ""),
		streaming(events).of(threadVerb(contracts.VerbEvents)).at("", "", "A page of events, or a stream of them"),
		get(changes).of(threadVerb(contracts.VerbChanges)),
		raw[contracts.ChangesQuery, file](diff).of(threadVerb(contracts.VerbChanges)).at("diff", threadPath+"/diff",
			"Those changes as a patch to read, with binary files only named"),
		raw[exportQuery, file](export).of(threadVerb(contracts.VerbChanges)).at("export", threadPath+"/export",
			"All changes since the base, in the format patch (the default) or bundle"),
		post[file](attach).of(threadVerb(contracts.VerbStore)).at("attach", threadPath+"/attachments",
			"Upload a file for a later message"),
	}
	for _, spec := range contracts.Verbs() {
		if spec.Command {
			all = append(all, commandRoute(spec))
		}
	}
	return all
}

func threadVerb(verb contracts.Verb) contracts.VerbSpec  { return findVerb(verb, false) }
func projectVerb(verb contracts.Verb) contracts.VerbSpec { return findVerb(verb, true) }

func findVerb(verb contracts.Verb, onProject bool) contracts.VerbSpec {
	all := contracts.Verbs()
	return all[slices.IndexFunc(all, func(s contracts.VerbSpec) bool {
		return s.Verb == verb && (s.Target == contracts.OnProject) == onProject
	})]
}

// of makes r the route of a verb.
func (r route) of(spec contracts.VerbSpec) route {
	parent := threadPath
	if spec.Target == contracts.OnProject {
		parent = projectPath
	}
	r.verb, r.role = spec.Verb, spec.Role
	return r.at(string(spec.Verb), parent+"/"+string(spec.Verb), spec.Summary)
}

// at names and places r. An empty argument keeps what r has from its verb.
func (r route) at(id, path, summary string) route {
	r.id, r.path, r.summary = cmp.Or(id, r.id), cmp.Or(path, r.path), cmp.Or(summary, r.summary)
	return r
}

// raw makes a GET route whose handler writes the answer, an A, by itself.
func raw[Q, A any](handle func(context.Context, *call, Q) error) route {
	return route{
		method: http.MethodGet, role: contracts.RoleViewer, query: reflect.TypeFor[Q](), answer: reflect.TypeFor[A](),
		serve: func(ctx context.Context, c *call) error {
			var query Q
			if no := parseQuery(c.r.URL.RawQuery, &query); no != nil {
				return no
			}
			return handle(ctx, c, query)
		},
	}
}

// get makes a GET route that answers with JSON.
func get[Q, A any](handle func(context.Context, *call, Q) (A, error)) route {
	return raw[Q, A](func(ctx context.Context, c *call, query Q) error {
		answer, err := handle(ctx, c, query)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, mediaJSON, answer)
	})
}

// post makes a route whose handler reads the body, a B.
func post[B, Q, A any](handle func(context.Context, *call, Q) (A, error)) route {
	r := get(handle)
	r.method, r.body = http.MethodPost, reflect.TypeFor[B]()
	return r
}

// streaming makes a route whose handler answers with a page of events, or with a stream.
func streaming(handle func(context.Context, *call, contracts.EventsQuery) error) route {
	r := raw[contracts.EventsQuery, contracts.EventPage](handle)
	r.streams = true
	return r
}
