// Package agents measures what Belay adds to a real agent's turn. It is apart from
// package bench because its whole process must run in a loopback-only network.
package agents
