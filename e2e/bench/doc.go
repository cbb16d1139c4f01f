// Package bench measures Belay's own delays and memory, with the four services as
// separate processes and an agent that answers at once. Run it with `make bench`.
package bench
