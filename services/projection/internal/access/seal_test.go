package access

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestADigestAloneMakesNoSession(t *testing.T) {
	const secret = "a-token-of-which-the-digest-is-public"
	all, err := newTokens([]config.Token{{Name: "ada", TokenSHA256: hex.EncodeToString(digest(secret))}})
	require.NoError(t, err)
	for token, want := range map[string]bool{secret: true, "": false} {
		_, _, ok := all.open(forSession, newSealer(digest(secret)).seal(forSession, ticket{Token: token, Expires: time.Now().Add(time.Hour)}))
		assert.Equal(t, want, ok)
	}
}

// A ticket opens as it was sealed, for its own purpose and key alone, and no other text does.
func FuzzTicket(f *testing.F) {
	f.Add("ada")
	f.Add("AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA")
	ours, theirs := newSealer([]byte("ours")), newSealer([]byte("theirs"))
	f.Fuzz(func(t *testing.T, text string) {
		name := string([]rune(text)) // It came in JSON, which has only valid text.
		sealed := ours.seal(forSession, ticket{Name: name, Expires: time.Now().Add(time.Hour)})
		opened, ok := ours.open(forSession, sealed)
		require.True(t, ok)
		require.Equal(t, name, opened.Name)

		opens := func(s sealer, p purpose, text string) bool { _, ok := s.open(p, text); return ok }
		require.False(t, opens(ours, forLink, sealed))
		require.False(t, opens(theirs, forSession, sealed))
		require.False(t, opens(ours, forSession, text))
	})
}
