package operate

import (
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func up(*session.Session) *cobra.Command { return unavailable("up") }

func console(*session.Session) *cobra.Command { return unavailable("console") }

// unavailable makes a subcommand that says why it cannot work, whatever its flags.
func unavailable(name string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Short:              "Not on Windows",
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return local.ErrWindows },
	}
}
