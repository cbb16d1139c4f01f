package contracts

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// pydantic is what Pydantic writes for a nested model.
const pydantic = `{
	"$defs": {
		"Size": {"enum": ["s", "m"], "title": "Size", "type": "string"},
		"Item": {"type": "object", "required": ["id"], "properties": {
			"id": {"type": "integer", "minimum": 1},
			"size": {"anyOf": [{"$ref": "#/$defs/Size"}, {"type": "null"}], "default": null}}}},
	"type": "object", "required": ["items"], "additionalProperties": false,
	"properties": {"items": {"type": "array", "items": {"$ref": "#/$defs/Item"}}}}`

func TestValuesAreToldHowTheyMissASchema(t *testing.T) {
	require.NoError(t, Value(`{"items": [{"id": 1, "size": "m"}, {"id": 2, "size": null}]}`).Check(pydantic))
	require.NoError(t, Value(`[1]`).Check(""))
	for value, want := range map[Value]string{
		`"a"`:                                  `got string, want object`,
		`{}`:                                   `missing property 'items'`,
		`{"items": [], "more": 1}`:             `additional properties 'more' not allowed`,
		`{"items": [{"id": "1"}, {"id": 0}]}`:  `at '/items/0/id': got string, want integer; at '/items/1/id': minimum: got 0, want 1`,
		`{"items": [{"id": 1, "size": "xl"}]}`: `at '/items/0/size': value must be one of 's', 'm'; at '/items/0/size': got string, want null`,
	} {
		require.EqualError(t, value.Check(pydantic), want)
	}
}

func TestUnusableSchemasAreToldTheCause(t *testing.T) {
	var doubling strings.Builder
	for i := range 64 {
		fmt.Fprintf(&doubling, `"d%d": {"allOf": [{"$ref": "#/$defs/d%d"}, {"$ref": "#/$defs/d%[2]d"}]},`, i, i+1)
	}
	for _, c := range []struct{ schema, want string }{
		{`{"$defs": {"a": {"items": {"$ref": "#/$defs/a"}}}}`, `it is recursive`},
		{`{"$defs": {` + doubling.String() + `"d64": {}}, "$ref": "#/$defs/d0"}`, `too large with its references written out`},
		{`{"items": {"$ref": "#"}}`, `it refers to "#"`},
		{`{"$ref": "#/$defs/missing"}`, `it refers to "#/$defs/missing"`},
		{`{"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}`, `it uses $dynamicRef`},
		{`{"items": {"$id": "other"}}`, `it has $id below its root`},
		{`{"type": "text"}`, `at '/type': value must be one of 'array'`},
		{`{"required": true}`, `at '/required': got boolean, want array`},
		{`{"pattern": "^(?!a)"}`, `at '/pattern': '^(?!a)' is not valid regex`},
		{`"string"`, `got string, want boolean or object`},
		{`{"title": "` + strings.Repeat("x", MaxInline) + `"}`, `larger than 32 KiB`},
	} {
		require.ErrorContains(t, CheckSchema(Value(c.schema)), c.want)
	}
}

func TestSchemasOfEveryDraftAreTaken(t *testing.T) {
	for _, dialect := range []string{
		"http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema",
	} {
		schema := Value(`{"$schema": "` + dialect + `", "$id": "urn:order", "definitions": {"n": {"type": "integer"}},
			"properties": {"id": {"$ref": "#/definitions/n"}, "$ref": {"type": "string"}}}`)
		require.NoError(t, Value(`{"id": 1}`).Check(schema), dialect)
		require.ErrorContains(t, Value(`{"id": "1"}`).Check(schema), "want integer", dialect)
	}
}

// Both places hold a sound schema, so that reading either would succeed.
func TestASchemaReadsNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Error("a schema was fetched")
		http.ServeFile(w, r, file)
	}))
	defer server.Close()
	for _, place := range []string{"file://" + file, server.URL} {
		for _, keyword := range []string{"$ref", "$schema"} {
			require.ErrorContains(t, CheckSchema(Value(fmt.Sprintf(`{%q: %q}`, keyword, place))), place)
		}
	}
}

func repeated(item string, n int) string { return strings.Repeat(item+",", n-1) + item }

func TestTheWorkOfACheckIsBounded(t *testing.T) {
	list := Value("[" + repeated("1", MaxBody/2-1) + "]")
	require.NoError(t, list.Check(`{"items": {"type": "integer"}}`))
	rows := Value(`{"items": [` + repeated(`{"id": 1, "size": "m"}`, MaxValues/5) + `]}`)
	require.NoError(t, rows.Check(pydantic))
	require.NoError(t, Value(`"`+strings.Repeat("QUJD", 60_000)+`"`).Check(`{"pattern": "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==)?$"}`))

	const dear = `{"pattern": "(a?){500}b"}`
	text, wide := `"`+strings.Repeat("a", 100_000)+`"`, `{"allOf": [`+repeated("false", 60)+`]}`
	numbers := "[" + repeated("1", 20_000) + "]"
	for schema, value := range map[string]string{
		`{"items": ` + wide + `}`:                                    numbers,
		`{"contains": ` + wide + `}`:                                 numbers,
		`{"prefixItems": [{"unevaluatedItems": ` + wide + `}]}`:      "[" + numbers + "]",
		`{"items": {"enum": [` + repeated("2", 100) + `]}}`:          numbers,
		`{"anyOf": [` + repeated(`{"uniqueItems": true}`, 30) + `]}`: numbers,
		dear:                                  text,
		`{"not": {"if": ` + dear + `}}`:       text,
		`{"properties": {"a": ` + dear + `}}`: `{"a": ` + text + `}`,
		`{"dependentSchemas": {"a": {"additionalProperties": ` + dear + `}}}`: `{"a": ` + text + `}`,
		`{"propertyNames": ` + dear + `}`:                                     `{` + text + `: 1}`,
		`{"patternProperties": {"(a?){500}b": true}}`:                         `{` + text + `: 1}`,
		`{"$defs": {"d": ` + dear + `}, "$ref": "#/$defs/d"}`:                 text,
	} {
		require.ErrorContains(t, Value(value).Check(Value(schema)), "could take more than 200000 steps", Abridge(schema, 60))
	}
	require.ErrorContains(t, Value(`"`+strings.Repeat("a{1000}", 200)+`"`).Check(`{"$schema": "http://json-schema.org/draft-07/schema#", "format": "regex"}`), "regex")
}

func TestASchemaThatIsDearToCompileIsRefusedButOneThatIsStoredStillChecks(t *testing.T) {
	for schema, want := range map[string]string{
		`"allOf": [` + repeated("{}", MaxSubschemas) + `]`:     "too many subschemas",
		`"pattern": "` + strings.Repeat("a{1000}", 101) + `"`:  "the patterns pass 100000 characters",
		`"pattern": "` + strings.Repeat(`\\pL`, 1001) + `"`:    "the patterns pass",
		`"pattern": "(?i)` + strings.Repeat(`[а-я]`, 21) + `"`: "the patterns pass",
	} {
		stored := Value(`{"type": "integer", ` + schema + `}`)
		require.ErrorContains(t, CheckSchema(stored), want)
		require.NoError(t, Value("1").Check(stored))
		require.ErrorContains(t, Value("true").Check(stored), "want integer")
	}
	require.NoError(t, CheckSchema(`{"pattern": "(?i)^[a-zа-я\\p{L}]{1,255}$"}`))
}
