// Command belay-dispatch runs the dispatch service.
package main

import (
	"os"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/dispatch"
)

func main() { os.Exit(service.Main("dispatch", dispatch.Run)) }
