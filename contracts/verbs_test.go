package contracts_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
)

// This list is literal, so that a slip in the table cannot open a verb to more people.
func TestWhichRoleMayUseEachVerb(t *testing.T) {
	want := map[string]string{}
	for role, verbs := range map[string]string{
		"viewer":   "get events outcome schedules changes checkpoint threads requests audit search usage grants policy",
		"sender":   "send stop promote remove edit move resume schedule unschedule fork rewind save archive unarchive store",
		"approver": "answer revoke",
		"admin":    "recover delete redact",
	} {
		for verb := range strings.FieldsSeq(verbs) {
			want[verb] = role
		}
	}
	for _, spec := range contracts.Verbs() {
		assert.Equal(t, want[string(spec.Verb)], spec.Role.String(),
			"if %s is meant for the role %s, add it to that line of this test", spec.Verb, spec.Role)
	}
}

func TestEveryVerbHasOneRowForEachSubject(t *testing.T) {
	listed, subjects := map[string]bool{}, map[string]bool{}
	for _, spec := range contracts.Verbs() {
		subject := spec.Subject(contracts.Ref{Project: "p", Thread: "t"})
		assert.False(t, subjects[subject], "%s has two rows: does the Verb method of %v return its own verb?", subject, spec.Body)
		listed[string(spec.Verb)], subjects[subject] = true, true
	}
	constants := fixture.Constants(t)
	require.Contains(t, constants, "VerbSend")
	for name, verb := range constants {
		assert.True(t, listed[verb] || !strings.HasPrefix(name, "Verb"), "add a row for %s to the table in verbs.go", name)
	}
}

func TestACommandForAFamilyRefusesAChild(t *testing.T) {
	for verb, fields := range map[contracts.Verb]string{
		"fork": `, "from": "a"`, "rewind": `, "run": "r1"`, "redact": `, "message": "m"`,
		"save": "", "archive": "", "unarchive": "", "delete": "",
	} {
		_, no := contracts.ParseCommand(verb, []byte(`{"child": "c1"`+fields+`}`))
		require.NotNil(t, no, verb)
		assert.ErrorContains(t, no, string(verb)+" is for a whole thread")
	}
}
