// Command trivial is the benchmarks' agent.
package main

import (
	"os"

	"github.com/belay-run/belay/e2e/bench/internal/trivial"
)

func main() { trivial.Serve(os.Stdin, os.Stdout) }
