package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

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
		got, err := valueFor(contracts.Ask{Kind: contracts.KindQuestion, Schema: c.schema}, c.text)
		assert.Equal(t, c.want, got, "%s for %s", c.text, c.schema)
		assert.Equal(t, c.want == "", err != nil, "%s for %s: %v", c.text, c.schema, err)
	}
}
