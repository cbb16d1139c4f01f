package look

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestSinceTakesAnOffsetAsStrftimeWritesIt(t *testing.T) {
	since, err := parseSince("2026-01-31T09:00:00+0530", time.Time{})
	require.NoError(t, err)
	require.Equal(t, time.Date(2026, 1, 31, 3, 30, 0, 0, time.UTC), since.UTC())
}

// A time for --since can be sent in a query, and means the same there.
func FuzzSince(f *testing.F) {
	for _, text := range []string{"24h", "2026-01-31", "2026-01-31 09:00:00", "2026-01-31T09:00:00+05:30", "-1h", "9999-12-31T23:59:59-01:00"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		since, err := parseSince(text, time.Unix(1900000000, 0))
		if err != nil {
			return
		}
		body, err := contracts.MessagePack.Marshal(contracts.AuditQuery{Since: since})
		require.NoError(t, err)
		var query contracts.AuditQuery
		if no := contracts.Parse(body, &query); no == nil {
			require.True(t, since.Equal(query.Since))
		} else {
			require.NotContains(t, []int{2, 3}, since.Year()/1000, no.Detail)
		}
	})
}
