package httpapi

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestTheOpenAPIDocumentIsCurrent(t *testing.T) {
	const path = "../../../../docs/openapi.json"
	document, err := openAPI(t.Context(), nil, none{})
	require.NoError(t, err)
	text, err := json.MarshalIndent(document, "", "  ")
	require.NoError(t, err)
	if os.Getenv("BELAY_WRITE_OPENAPI") != "" {
		require.NoError(t, os.WriteFile(path, append(text, '\n'), 0o600))
	}
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.JSONEq(t, string(kept), string(text), "run this test with BELAY_WRITE_OPENAPI=1")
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
