package projection

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATransactionKeepsItsFirstErrorAndWritesNothing(t *testing.T) {
	h := newHistory(t)
	err := h.follower.Load().db.transact(t.Context(), func(tx *tx) {
		tx.exec(`INSERT INTO tombstones VALUES ('web', 'before')`)
		tx.exec(`INSERT INTO first VALUES (1)`)
		tx.exec(`INSERT INTO tombstones VALUES ('web', 'after')`)
		assert.False(t, tx.lookUp(`SELECT 1 FROM progress`, nil, new(int)), "a loop over rows must end")
		tx.exec(`INSERT INTO second VALUES (1)`)
	})
	require.ErrorContains(t, err, "no such table: first")
	var rows int
	h.scan(`SELECT count(*) FROM tombstones`, &rows)
	assert.Zero(t, rows)
}
