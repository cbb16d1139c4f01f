package wire_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Package contracts cannot import this one, and so spells the names itself.
func TestNoClientsToolMayHaveTheNameOfATaskVerb(t *testing.T) {
	for _, verb := range wire.TaskVerbs {
		_, no := contracts.ParseCommand(contracts.VerbSend, fmt.Appendf(nil, `{"text": "a", "tools": [{"name": %q}]}`, verb))
		require.NotNil(t, no, "add %s to ownTools in contracts/tools.go", verb)
		require.Contains(t, no.Detail, "has a tool named "+string(verb))
	}
}
