package agents

import (
	"fmt"
	"os"
	"runtime"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
)

var shell = preset{
	program:   shellagent.Name,
	builtin:   true,
	login:     "The shell agent needs no login.",
	reporting: Reporting{Tokens: contracts.CoverageNoModel, Cost: contracts.CoverageNoModel},
	turns:     Turns{Denials: TellNothing},
	finish: func(d *draft) error {
		if err := (contracts.Offer{}).Lacks(d.Chosen); err != nil {
			return UnsupportedError{err}
		}
		if d.Model != "" {
			return fmt.Errorf("the shell agent is not an AI and cannot use the model %q: leave the model out", d.Model)
		}
		return nil
	},
}

// ownExecutable prefers a path that still leads to the running program after
// an upgrade has replaced it on disk.
func ownExecutable() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}
