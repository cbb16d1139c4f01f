package approval

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// A cursor finds its grant's place again, and any other text is a place or is invalid.
func FuzzCursor(f *testing.F) {
	f.Add("", int64(-1), "g1")
	f.Add(formatCursor(contracts.Grant{ID: "g1", GrantedAt: time.Unix(7, 0)}), int64(0), "-")
	f.Fuzz(func(t *testing.T, text string, nanos int64, id string) {
		if contracts.CheckName("grant", id) == nil {
			last := contracts.Grant{ID: id, GrantedAt: time.Unix(0, nanos)}
			read, err := parseCursor(formatCursor(last))
			require.NoError(t, err)
			require.Zero(t, byAge(last, read))
		}
		if _, err := parseCursor(text); err != nil {
			var no *contracts.Refusal
			require.ErrorAs(t, err, &no)
			require.Equal(t, contracts.CodeInvalid, no.Code)
		}
	})
}
