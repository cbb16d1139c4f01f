package httpapi

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/seats"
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

func TestEachKindOfRequestHasItsOwnSeats(t *testing.T) {
	pools := seats.NewPools()
	poolOf := func(id, accept string) *seats.Pool {
		all := routes()
		c := &call{api: &api{pools: pools}, r: &http.Request{Header: http.Header{"Accept": {accept}}}}
		pool, _ := c.seatsFor(all[slices.IndexFunc(all, func(r route) bool { return r.id == id })])
		return pool
	}
	for id, want := range map[string]*seats.Pool{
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
