package access

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/config"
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
