package contracts_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestARefComesBackFromItsString(t *testing.T) {
	ref := contracts.Ref{Project: "web", Thread: "fix-1"}
	require.Equal(t, ref, contracts.RefOf(ref.String()))
	for _, id := range []string{"", "web", "web.", ".fix", "web.fix.c1"} {
		require.NotNil(t, contracts.RefOf(id).Check(), id)
	}
}

func TestTheIDsInAQueryForChangesMayHaveAnyCase(t *testing.T) {
	var query contracts.ChangesQuery
	require.Nil(t, contracts.Parse([]byte(`{"child": " C1", "run": "R2 "}`), &query))
	require.Equal(t, contracts.ChangesQuery{Child: "c1", Run: "r2"}, query)
}
