package input

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestWhatIsTypedIsReadByTheSchema(t *testing.T) {
	const form = `{"type":"object","properties":{"port":{"type":"string"}}}`
	for _, c := range []struct {
		schema contracts.Value
		text   string
		want   contracts.Value
	}{
		{`{"type":"string"}`, `42`, `"42"`},
		{`{"type":"string"}`, `{"a"`, `"{\"a\""`},
		{`{"type":"string"}`, ``, `""`},
		{`{"type":"integer"}`, ` 42 `, `42`},
		{`{"enum":["1","2"]}`, `1`, `"1"`},
		{``, `[1, 2]`, `[1,2]`},
		{``, `all done`, `"all done"`},
		{``, `{"rows": `, ``},
		{form, `8080`, `{"port":"8080"}`},
		{form, `{"port": "80"}`, `{"port":"80"}`},
	} {
		got, err := ValueFor(contracts.Ask{Kind: contracts.KindQuestion, Schema: c.schema}, c.text)
		assert.Equal(t, c.want, got, "%s for %s", c.text, c.schema)
		assert.Equal(t, c.want == "", err != nil, "%s for %s: %v", c.text, c.schema, err)
	}
}

// Where a string is wanted, the answer is what was typed, whatever it looks like.
func FuzzTypedAnswer(f *testing.F) {
	for _, text := range []string{"yes", "007", `"quoted"`, `{"a":`, "null", " [1]"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value, err := ValueFor(contracts.Ask{Schema: `{"type":"string"}`}, text)
		require.NoError(t, err)
		var answer string
		require.NoError(t, value.Decode(&answer))
		require.True(t, answer == text || !utf8.ValidString(text))

		if value, err := ValueFor(contracts.Ask{}, text); err == nil {
			require.True(t, json.Valid([]byte(value)))
		}
	})
}
