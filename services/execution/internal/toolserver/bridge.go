package toolserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

const (
	bridgeArgument = "belay-mcp-bridge"
	// The token stays out of the arguments, which every user can read.
	tokenVariable = "BELAY_MCP_TOKEN" //nolint:gosec // It is the variable's name.
)

// Invoked reports whether this process was started as a bridge.
func Invoked() bool { return len(os.Args) == 3 && os.Args[1] == bridgeArgument }

// Main joins standard input and output to the node, until either side ends.
func Main() int {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", os.Args[2])
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v: an agent in a sandbox needs the node's loopback network\n", bridgeArgument, err)
		return 1
	}
	go func() {
		defer conn.Close()
		_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(os.Getenv(tokenVariable)), os.Stdin))
	}()
	_, _ = io.Copy(os.Stdout, conn)
	return 0
}
