// Command belay-approval runs the approval service.
package main

import (
	"os"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/approval"
)

func main() { os.Exit(service.Main("approval", approval.Run)) }
