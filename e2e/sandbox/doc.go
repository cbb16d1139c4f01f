// Package sandbox tests the walls from outside: what they stop, and that real work goes on within
// them. It runs in a network namespace that has only loopback, and every target is the test's own.
package sandbox
