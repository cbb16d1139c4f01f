package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// That they compile is for `plant -quick` to show, which `make test` runs.
func TestEveryFaultStillFits(t *testing.T) {
	_, err := switches("../../..", faults)
	require.NoError(t, err)
	_, err = pick(quickFaults)
	require.NoError(t, err)
}

func TestEachFaultThatNoLongerFitsIsNamed(t *testing.T) {
	_, err := switches(".", []fault{
		{"gone", ".", `noSuchCall()`, ``},
		{"fits", ".", `flag.Parse()`, ``},
		{"in no function", ".", `"BELAY_PLANTED"`, `""`},
	})
	require.ErrorContains(t, err, `the fault "gone" no longer fits`)
	require.ErrorContains(t, err, `the fault "in no function" no longer fits`)
	require.NotContains(t, err.Error(), `"fits"`)
}
