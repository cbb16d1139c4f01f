package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

// Planting them all takes minutes. This much keeps them in step with the source.
func TestEveryFaultStillFitsItsFile(t *testing.T) {
	for _, f := range faults {
		_, err := overlay.Apply(overlay.Under("../../..", []overlay.Edit{f.Edit}))
		assert.NoError(t, err, f.name)
	}
}
