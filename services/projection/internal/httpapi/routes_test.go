package httpapi

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

func TestGeneratedOpenAPI(t *testing.T) {
	document, err := openAPI(t.Context(), nil, none{})
	require.NoError(t, err)
	fixture.Generated(t, "../../../../docs/openapi.json", document)
}

func TestEveryVerbHasABodyAndARole(t *testing.T) {
	for _, verb := range contracts.CommandVerbs() {
		require.Contains(t, verbs, verb)
		require.Equal(t, verb, verbs[verb].body.Verb())
		require.NotZero(t, verbs[verb].role, verb)
	}
}

func TestEveryParameterHasATypeThatCanBeSet(t *testing.T) {
	for _, r := range routes() {
		for name := range parameters(r.query) {
			require.NotPanics(t, func() { _ = parseQuery(name+"=1", reflect.New(r.query).Interface()) }, "%s of %s", name, r.id)
		}
	}
}
