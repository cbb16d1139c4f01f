// Command belay-projection runs the projection service.
package main

import (
	"os"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/projection"
)

func main() { os.Exit(service.Main("projection", projection.Run)) }
