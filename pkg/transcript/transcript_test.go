package transcript

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

func TestTheWindowCountsOnlyTheEventsOfTheConversation(t *testing.T) {
	const rewound = 10 * Events
	for _, c := range []struct {
		spans   []wire.Span
		want    []string
		partial bool
	}{
		{spans: []wire.Span{{}}},
		{spans: []wire.Span{{Through: 5}, {After: rewound, Through: rewound + 5}}, want: []string{"0-5", "200000-200005"}},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: Events + 5}}, want: []string{"0-5", "10-20005"}},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: Events + 8}}, want: []string{"3-5", "10-20008"}, partial: true},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: Events + 10}}, want: []string{"10-20010"}, partial: true},
	} {
		var read []string
		told, err := Read(t.Context(), nil, "p", "", c.spans, func(_ context.Context, span wire.Span, _ func(contracts.Event)) error {
			read = append(read, fmt.Sprint(span.After, "-", span.Through))
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, c.want, read)
		require.Equal(t, c.partial, told.Partial)
	}
}
