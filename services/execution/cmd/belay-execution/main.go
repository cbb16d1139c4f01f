// Command belay-execution runs the execution service: one node.
package main

import (
	"os"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution"
)

func main() {
	if code, ok := execution.Reexec(); ok {
		os.Exit(code)
	}
	os.Exit(service.Main("execution", execution.Run))
}
