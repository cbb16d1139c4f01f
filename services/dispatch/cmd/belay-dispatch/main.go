// Command belay-dispatch runs the dispatch service.
package main

import (
	"os"

	"github.com/belay-run/belay/pkg/service"
	"github.com/belay-run/belay/services/dispatch"
)

func main() { os.Exit(service.Main("dispatch", dispatch.Run)) }
