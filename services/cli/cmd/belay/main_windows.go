// Command belay sends work to the coding agents of a Belay that runs elsewhere.
package main

import (
	"os"

	"github.com/belay-run/belay/services/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
