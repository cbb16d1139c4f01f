package contracts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABodyMayReachItsLimitButNotPassIt(t *testing.T) {
	parse := func(size int) *Refusal {
		_, no := ParseCommand(VerbSend, []byte(`{"text":"`+strings.Repeat("x", size-len(`{"text":""}`))+`"}`))
		return no
	}
	require.Nil(t, parse(MaxBody))
	require.Equal(t, CodeTooLarge, parse(MaxBody+1).Code)
}

func TestAValueMayNestToItsLimitButNotPastIt(t *testing.T) {
	for _, encoding := range []Encoding{JSON, MessagePack} {
		parse := func(depth int) *Refusal {
			var value any = 1
			for range depth {
				value = []any{value}
			}
			body, err := encoding.Marshal(map[string]any{"request": "q1", "value": value})
			require.NoError(t, err)
			_, no := ParseCommand(VerbAnswer, body)
			return no
		}
		require.Nil(t, parse(MaxDepth), encoding)
		require.Equal(t, CodeInvalid, parse(MaxDepth+1).Code, encoding)
	}
}
