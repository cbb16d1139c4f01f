//go:build soak

package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSoak(t *testing.T) {
	// The verdict is given outside, where a failure does not print every journal.
	var gauges []*gauge
	require.True(t, t.Run("load", func(t *testing.T) { gauges = soak(t) }))
	fmt.Printf("\n%-24s %14s %14s\n", "median of the", "second quarter", "last quarter")
	for _, g := range gauges {
		warm, last := g.levels()
		fmt.Printf("%-24s %14.1f %14.1f\n", g.name, warm, last)
		assert.True(t, g.flat(), "%s rose from %.1f to %.1f", g.name, warm, last)
	}
}
