package console

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/thread"
)

func TestRewindsDecideWhatIsLeftOfTheConversation(t *testing.T) {
	// Three turns, with a rewind after the second and further ones after the third.
	turns := []uint64{5, 15, 35}
	toFirst := thread.Rewound{Seq: 30, Through: 10}
	for name, c := range map[string]struct {
		rewinds []thread.Rewound
		away    []bool
	}{
		"none":           {nil, []bool{false, false, false}},
		"one":            {[]thread.Rewound{toFirst}, []bool{false, true, false}},
		"undone":         {[]thread.Rewound{toFirst, {Seq: 50, Through: 20}}, []bool{false, false, true}},
		"undo undone":    {[]thread.Rewound{toFirst, {Seq: 50, Through: 20}, {Seq: 60, Through: 40}}, []bool{false, true, false}},
		"to first again": {[]thread.Rewound{toFirst, {Seq: 50, Through: 10}}, []bool{false, true, true}},
	} {
		spans := (&thread.Family{Rewinds: c.rewinds}).Conversation("", math.MaxUint64)
		var away []bool
		for _, seq := range turns {
			away = append(away, rewoundAway(spans, seq))
		}
		assert.Equal(t, c.away, away, name)
	}
}
