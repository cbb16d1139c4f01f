//go:build !linux

package realagents

import "errors"

// Isolate calls run as it is: only Linux has the namespace, so [Setup] skips.
func Isolate(run func() int, _ ...string) int { return run() }

var errNotIsolated = errors.New("only Linux has those")
