//go:build unix

// Command belay sends work to coding agents, and can run all of Belay in one process.
package main

import (
	"os"

	"github.com/belay-run/belay/services/cli"
	"github.com/belay-run/belay/services/execution"
)

func main() {
	if code, ok := execution.Reexec(); ok {
		os.Exit(code)
	}
	os.Exit(cli.Main(os.Args[1:]))
}
