package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASubcommandTakesTheArgumentsThatItsUsageNames(t *testing.T) {
	for path, want := range map[string][]int{
		"ls":                {0},
		"queue":             {0},
		"stop":              {1},
		"admin dead replay": {1},
		"queue move":        {2},
		"verify":            {0, 1},
		"answer":            {2, 3},
		"run":               {0, 1, 2, 3},
	} {
		cmd, _, err := Root().Find(strings.Fields(path))
		require.NoError(t, err)
		var taken []int
		for n := range 4 {
			if cmd.ValidateArgs(make([]string, n)) == nil {
				taken = append(taken, n)
			}
		}
		assert.Equal(t, want, taken, path)
	}
}
