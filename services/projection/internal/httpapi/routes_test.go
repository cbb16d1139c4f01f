package httpapi

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/reference"
)

func TestGeneratedOpenAPI(t *testing.T) {
	document, err := openAPI(t.Context(), nil, none{})
	require.NoError(t, err)
	fixture.Generated(t, "../../../../docs/reference/openapi.json", document)
}

func TestEveryParameterHasATypeThatCanBeSet(t *testing.T) {
	for _, r := range routes() {
		for name := range parameters(r.query) {
			require.NotPanics(t, func() { _ = parseQuery(name+"=1", reflect.New(r.query).Interface()) }, "%s of %s", name, r.id)
		}
	}
}

func TestEachKindOfRequestHasItsOwnSlots(t *testing.T) {
	pools := admission.NewPools()
	poolOf := func(id, accept string) *admission.Pool {
		all := routes()
		c := &call{api: &api{pools: pools}, r: &http.Request{Header: http.Header{"Accept": {accept}}}}
		pool, _ := c.slotsFor(all[slices.IndexFunc(all, func(r route) bool { return r.id == id })])
		return pool
	}
	for id, want := range map[string]*admission.Pool{
		"stop": pools.Urgent, "answer": pools.Urgent, "send": pools.Commands, "revoke": pools.Commands, "attach": pools.Uploads,
		"object": pools.Downloads, "events": pools.Streams, "search": pools.Reads, "status": nil, "diff": nil, "export": nil,
	} {
		require.Same(t, want, poolOf(id, mediaStream), id)
	}
	require.Same(t, pools.Reads, poolOf("events", mediaJSON))
}

func TestEveryVerbHasARoute(t *testing.T) {
	all := routes()
	for _, spec := range contracts.Verbs() {
		// Over HTTP, diff and export read the checkpoints.
		served := spec.Verb == contracts.VerbCheckpoint || slices.ContainsFunc(all, func(r route) bool {
			return r.verb == spec.Verb && strings.HasPrefix(r.path, threadPath) == (spec.Target != contracts.OnProject)
		})
		require.True(t, served, "add a handler for the query %s to routes, in routes.go", spec.Verb)
	}
}

func TestGeneratedPage(t *testing.T) {
	page := reference.NewPage("The HTTP API", "the routes of package httpapi")
	source, shared := reference.Read(t, "services/projection/internal/httpapi"), reference.Read(t, "contracts")
	page.Text("The bodies are those of the [verbs](subjects.md), and [`openapi.json`](openapi.json) has every field.", source.Details("New"))
	for _, parent := range []string{"/v1", projectPath, threadPath} {
		page.Text("## Under " + reference.Code(parent))
		page.Table("Route", "Role", "Parameters", "Does")
		for _, r := range routes() {
			rest, under := strings.CutPrefix(r.path, parent)
			if !under || strings.Contains(rest, "{project}") || strings.Contains(rest, "{thread}") {
				continue
			}
			role := r.role.String()
			if parent == "/v1" {
				role = "any"
			}
			names := strings.Join(slices.Sorted(maps.Keys(parameters(r.query))), "`, `")
			page.Row(reference.Code(strings.TrimSpace(r.method+" "+rest)), role, reference.Code(names), r.summary)
		}
	}
	page.Text("## Downloads and streams", source.Details("download"), source.Details("stream"), "## Headers and times")
	page.Table("", "Meaning")
	for _, name := range []string{"headerKey", "decideWithin", "headerLastEvent", "keepAlive"} {
		page.Row(reference.Code(source.Value(source.Decl(name).Value)), source.Meaning(source.Decl(name)))
	}
	page.Text("## Errors", source.Meaning(source.Decl("problem"))+" It has `code` and `detail`, and for a refused command its `receipt`.")
	page.Table("Status", "`code`", "Meaning")
	var rows [][]string
	for prefix, in := range map[string]*reference.Source{"Code": shared, "code": source} {
		for _, d := range in.Constants(prefix) {
			code := contracts.Code(in.Value(d.Value))
			rows = append(rows, []string{strconv.Itoa(newProblem(code, "").Status), reference.Code(code), in.Meaning(d)})
		}
	}
	for _, cells := range slices.SortedFunc(slices.Values(rows), slices.Compare) {
		page.Row(cells...)
	}
	page.Text("Three more come before any route. 401 `unauthenticated` means that the request has no valid " +
		"`Authorization: Bearer TOKEN` or sign-in. 403 `cross_origin` is for a change that a page of another site " +
		"sends. 421 `wrong_host` means that `Host` is neither that of `http.url` nor, while Belay listens on " +
		"loopback, a loopback name.")
	page.Check(t, "http.md")
}
