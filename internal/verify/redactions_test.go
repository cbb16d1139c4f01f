package verify_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARedactionIsAloneAndOutlivesNoAgent(t *testing.T) {
	for story, detail := range map[string]string{
		running + "end, +x redact, free1, redacted, +b queue2 dispatch2": "",
		running + idle + "redact":                         "without a command",
		running + "+x redact":                             "leaves run r1 open",
		running + idle + "+x redact, +y redact":           "comes during redaction x1",
		running + idle + "+x redact, +b queue2 dispatch2": "could be told the texts",
		running + idle + "redacted":                       "not what was asked for",
		running + "end, +x redact, redacted":              "whose agent knows the texts",
	} {
		if _, found := judge(story); detail == "" {
			assert.Empty(t, found, story)
		} else if assert.NotEmpty(t, found, story) {
			assert.Contains(t, found[0].Detail, detail, story)
		}
	}
}
