package cli

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution"
)

func TestMain(m *testing.M) {
	if code, ok := execution.Reexec(); ok {
		os.Exit(code)
	}
	testscript.Main(m, map[string]func(){
		"belay":           func() { os.Exit(Main(os.Args[1:])) },
		"belay-execution": func() { os.Exit(service.Main("execution", execution.Run)) },
		"asker":           asker,
	})
}
