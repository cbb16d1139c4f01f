package schema

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

const docs = "../../docs/reference/"

func TestGeneratedDocuments(t *testing.T) {
	schemas, asyncAPI, err := Documents()
	require.NoError(t, err)
	fixture.Generated(t, docs+schemasFile, schemas)
	fixture.Generated(t, docs+"asyncapi.json", asyncAPI)
}

// validator checks bodies against the file that is shipped, as its users would.
func validator(t *testing.T) func(definition, body string) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	return func(definition, body string) error {
		compiled, err := compiler.Compile(docs + schemasFile + "#/definitions/" + definition)
		require.NoError(t, err)
		instance, err := jsonschema.UnmarshalJSON(strings.NewReader(body))
		require.NoError(t, err)
		return compiled.Validate(instance)
	}
}

// definitions gives the definition of each kind of fixture but the events.
func definitions() map[string]string {
	byKind := map[string]string{
		"commit": "Commit", "receipt": "Receipt", "answer about a task": "Task",
		"answer schedules of a project": "SchedulePage", "answer schedules of a thread": "ScheduleList",
		"bucket drain": "Drain", "bucket grant": "Grant", "bucket lease": "Lease", "bucket node": "Node", "bucket stop marker": "StopMarker",
	}
	for verb, body := range contracts.CommandTypes() {
		byKind["command "+string(verb)] = body.Name()
	}
	for _, spec := range contracts.Verbs() {
		for side, body := range map[string]reflect.Type{"query ": spec.Body, "answer ": spec.Answer} {
			if body != nil {
				byKind[side+string(spec.Verb)] = body.Name()
			}
		}
	}
	return byKind
}

// onlyPlaceholders reports whether nothing is wrong but that a field has its own
// name in place of a word, as in the fixtures' "mode": "Mode".
func onlyPlaceholders(e *jsonschema.ValidationError) bool {
	for _, cause := range e.Causes {
		if !onlyPlaceholders(cause) {
			return false
		}
	}
	if enum, ok := e.ErrorKind.(*kind.Enum); ok {
		return unicode.IsUpper(rune(enum.Got.(string)[0]))
	}
	return len(e.Causes) > 0
}

func TestTheBodiesOfEveryReleaseAreValid(t *testing.T) {
	validate, byKind := validator(t), definitions()
	entries := fixture.Read(t, "../../contracts/testdata/bodies.txt")
	require.NotEmpty(t, entries)
	for _, e := range entries {
		name, isJSON := strings.CutSuffix(e.Name, " in JSON")
		// A FileChange has no schema: the client works it out, and it is never sent.
		if !isJSON || name == "answer about a file" {
			continue
		}
		if strings.HasPrefix(name, "event ") {
			byKind[name] = "Event"
		}
		require.Contains(t, byKind, name, "add its kind to definitions")
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](validate(byKind[name], e.Bytes)); ok {
			assert.True(t, onlyPlaceholders(invalid), "%s: %v", name, invalid)
		}
	}
}

func TestTheSchemaOfACommandAgreesWithBelay(t *testing.T) {
	validate := validator(t)
	for body, valid := range map[string]bool{
		`{"text": "hi", "mode": "steer", "origin": "system", "workspace": {"dir": "/w"}}`: true,
		`{"text": "hi", "tools": [], "attachments": [{"object": "a"}]}`:                   true,

		`{"txt": "hi"}`:                                false,
		`{"text": 1}`:                                  false,
		`{"text": "hi", "mode": "later"}`:              false,
		`{"text": "hi", "origin": "robot"}`:            false,
		`{"text": "hi", "workspace": {"folder": "/"}}`: false,
		`{"text": "hi", "attachments": [{}]}`:          false,
	} {
		_, refusal := contracts.ParseCommand(contracts.VerbSend, []byte(body))
		assert.Equal(t, valid, refusal == nil, "%s: %v", body, refusal)
		assert.Equal(t, valid, validate("Send", body) == nil, body)
	}
}

func TestAnEventIsTypedButMayComeFromALaterRelease(t *testing.T) {
	validate := validator(t)
	for rest, valid := range map[string]bool{
		`"type": "run.ended", "data": {"outcome": "completed"}`:                    true,
		`"type": "run.ended", "data": {"outcome": "novel", "more": 1}, "extra": 1`: true,
		`"type": "run.novel", "data": {"outcome": 1}`:                              true,

		`"type": "run.ended", "data": {"outcome": 1}`: false,
		`"type": "run.ended", "data": {"text": "hi"}`: false,
	} {
		assert.Equal(t, valid, validate("Event", `{"seq": 1, "time": "2030-01-31T09:00:00Z", `+rest+`}`) == nil, rest)
	}
}

func TestTheAsyncAPIDocumentGivesItsAdviceOnce(t *testing.T) {
	_, document, err := Documents()
	require.NoError(t, err)
	description := document["info"].(tree)["description"].(string)
	require.Equal(t, 1, strings.Count(description, IgnoreUnknown), description)
}

func TestEveryVerbHasAnOperation(t *testing.T) {
	_, asyncAPI, err := Documents()
	require.NoError(t, err)
	operations := asyncAPI["operations"].(tree)
	require.NotEmpty(t, notes()["Verb"].Words)
	for _, verb := range notes()["Verb"].Words {
		assert.True(t, operations["api."+verb.Word] != nil || operations["project."+verb.Word] != nil, verb.Word)
	}
}

func TestTheAsyncAPIDocumentMatchesTheOfficialSchema(t *testing.T) {
	official, err := os.Open("../../.tools/asyncapi-specs-6.11.1/node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json")
	if err != nil {
		t.Skip("AsyncAPI's schema is missing: `make test` installs it")
	}
	defer official.Close()
	specification, err := jsonschema.UnmarshalJSON(official)
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("official.json", specification))
	compiled, err := compiler.Compile("official.json")
	require.NoError(t, err)

	file, err := os.Open(docs + "asyncapi.json")
	require.NoError(t, err)
	defer file.Close()
	document, err := jsonschema.UnmarshalJSON(file)
	require.NoError(t, err)
	require.NoError(t, compiled.Validate(document))

	// That schema follows no reference.
	for name := range document.(tree)["components"].(tree)["messages"].(tree) {
		_, err := compiler.Compile(docs + "asyncapi.json#/components/messages/" + name + "/payload")
		require.NoError(t, err)
	}
}
