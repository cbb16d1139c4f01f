// Command trivial is the benchmarks' agent.
package main

import (
	"log"
	"os"
	"runtime"
	"syscall"

	"github.com/belay-run/belay/e2e/bench/internal/trivial"
)

func main() {
	// With one thread that polls its input, a process that mostly sleeps wakes no others.
	runtime.GOMAXPROCS(1)
	if err := syscall.SetNonblock(0, true); err != nil {
		log.Fatal(err)
	}
	trivial.Serve(os.NewFile(0, "stdin"), os.Stdout)
}
