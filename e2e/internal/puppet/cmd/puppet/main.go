// Command puppet is the process behind package puppet. Its argument is the
// socket on which the test listens.
package main

import (
	"log"
	"os"

	"github.com/belay-run/belay/e2e/internal/puppet/body"
)

func main() {
	if err := body.Serve(os.Args[1], os.Exit); err != nil {
		log.Fatal(err)
	}
}
