// Package bench measures Belay's own delays and memory, with the four services as
// separate processes and an agent that answers at once. `make bench` runs those
// benchmarks that have a target, and `make soak` looks for leaks.
package bench
