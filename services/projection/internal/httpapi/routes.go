package httpapi

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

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
	// command is set if it takes an Idempotency-Key.
	command bool
	serve   func(context.Context, *call) error
}

// none is the query of a route that has no parameters.
type none struct{}

// file stands for a body that is bytes, and not JSON.
type file struct{}

// routes lists every operation. Those of verbs take their path, role and summary from the table of verbs.
func routes() []route {
	all := []route{
		get(status).at("status", "/v1/status").
			does("Who is asking, how far this replica has come, and whether the store takes writes"),
		get(openAPI).at("openapi", "/v1/openapi.json").does("The OpenAPI document of this API"),
		get(nodes).at("nodes", "/v1/nodes").does("The nodes, by name"),
		get(projects).at("projects", "/v1/projects").does("The projects that you may see"),

		get(fresh(model.Reader.Threads)).of(projectVerb(contracts.VerbThreads)),
		get(fresh(model.Reader.Requests)).of(projectVerb(contracts.VerbRequests)),
		get(fresh(model.Reader.Audit)).of(projectVerb(contracts.VerbAudit)),
		get(fresh(model.Reader.Schedules)).of(projectVerb(contracts.VerbSchedules)),
		get(fresh(model.Reader.Search)).of(projectVerb(contracts.VerbSearch)),
		get(fresh(model.Reader.Usage)).of(projectVerb(contracts.VerbUsage)),
		get(grants).of(projectVerb(contracts.VerbGrants)),
		get(policy).of(projectVerb(contracts.VerbPolicy)),
		post[contracts.Revocation](revoke).of(projectVerb(contracts.VerbRevoke)),
		raw[none, file](object).at("object", projectPath+"/objects/{object...}").
			does("An attachment, or an output that was stored aside"),

		get(thread).of(threadVerb(contracts.VerbGet)).at("thread", threadPath),
		get(threadSchedules).of(threadVerb(contracts.VerbSchedules)).at("threadSchedules", threadPath+"/schedules"),
		raw[contracts.EventsQuery, contracts.EventPage](events).of(threadVerb(contracts.VerbEvents)).
			does("A page of events, or a stream of them"),
		get(outcome).of(threadVerb(contracts.VerbOutcome)),
		get(changes).of(threadVerb(contracts.VerbChanges)),
		raw[contracts.ChangesQuery, file](diff).of(threadVerb(contracts.VerbChanges)).at("diff", threadPath+"/diff").
			does("Those changes as a patch to read, with binary files only named"),
		raw[exportQuery, file](export).of(threadVerb(contracts.VerbChanges)).at("export", threadPath+"/export").
			does("All changes since the base, in the format patch (the default) or bundle"),
		post[file](attach).of(threadVerb(contracts.VerbStore)).at("attach", threadPath+"/attachments").
			does("Upload a file for a later message"),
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
	return r.at(string(spec.Verb), parent+"/"+string(spec.Verb)).does(spec.Summary)
}

// at gives r its operation's id and its path.
func (r route) at(id, path string) route {
	r.id, r.path = id, path
	return r
}

func (r route) does(summary string) route {
	r.summary = summary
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

// body reads up to limit bytes. The remedy is for a client that has sent more.
func (c *call) body(limit int64, remedy string) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, contracts.Refuse(contracts.CodeTooLarge, "the body has more than %d bytes: %s", limit, remedy)
	}
	if err != nil {
		return nil, contracts.Refuse(contracts.CodeInvalid, "the body did not arrive whole (%v): send it again", err)
	}
	return body, nil
}

// parameters returns the fields of a query's struct by their JSON names.
func parameters(query reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, f := range reflect.VisibleFields(query) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields[name] = f
		}
	}
	return fields
}

// parseQuery reads a query string into the struct at v, and refuses what it does not understand.
func parseQuery(text string, v any) *contracts.Refusal {
	values, err := url.ParseQuery(text)
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the query cannot be read (%v): percent-encode its values", err)
	}
	query := reflect.ValueOf(v).Elem()
	known := parameters(query.Type())
	for _, name := range slices.Sorted(maps.Keys(values)) {
		field, ok := known[name]
		switch shown := contracts.Abridge(name, contracts.MaxName); {
		case len(known) == 0:
			return contracts.Refuse(contracts.CodeInvalid, "unknown parameter %q: this route takes none", shown)
		case !ok:
			return contracts.Refuse(contracts.CodeInvalid, "unknown parameter %q: the parameters are %s",
				shown, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case len(values[name]) > 1:
			return contracts.Refuse(contracts.CodeInvalid, "the parameter %q is repeated: give it once", name)
		}
		if no := set(query.FieldByIndex(field.Index), name, values.Get(name)); no != nil {
			return no
		}
	}
	return nil
}

// set stores a text in a field. An empty text leaves the default, as a form's blank does.
func set(field reflect.Value, name, text string) *contracts.Refusal {
	if text == "" {
		return nil
	}
	var want string
	var err error
	switch target := field.Addr().Interface().(type) {
	case *bool:
		want = "true or false"
		*target, err = strconv.ParseBool(text)
	case *time.Time:
		want = "a time like 2030-01-31T09:00:00Z, with %2B for a +"
		*target, err = time.Parse(time.RFC3339, text)
	case *uint, *uint64:
		want = "a whole number from 0 up"
		var n uint64
		n, err = strconv.ParseUint(text, 10, 63) // SQLite's integers have a sign.
		field.SetUint(n)
	default:
		field.SetString(text)
	}
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "%s is %q: use %s",
			name, contracts.Abridge(text, contracts.MaxName), want)
	}
	return nil
}
