package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) env() *cobra.Command {
	return &cobra.Command{
		Use:     "env",
		Short:   "Print the exports that the nats CLI needs",
		Example: "  eval \"$(belay env)\"\n  nats sub 'belay.live.>' --translate 'belay decode'",
		Args:    cobra.NoArgs,
		RunE: a.connected(local.Running, func(context.Context, []string) error {
			vars := map[string]string{"NATS_URL": os.Getenv("NATS_URL"), "NATS_CREDS": os.Getenv("NATS_CREDS")}
			if a.visit != nil {
				vars["NATS_URL"] = a.visit.NATSURL
			}
			maps.DeleteFunc(vars, func(_, value string) bool { return value == "" })
			a.warnIfBrief()
			return a.print(vars, func() error {
				for _, name := range slices.Sorted(maps.Keys(vars)) {
					fmt.Fprintf(a.out, "export %s='%s'\n", name, strings.ReplaceAll(vars[name], "'", `'\''`))
				}
				return nil
			})
		}),
	}
}

// warnIfBrief is for commands that count on Belay staying after they end.
func (a *app) warnIfBrief() {
	if a.onDemand() {
		a.note("This Belay was started on demand, and ends with the last command that uses it. `belay up` runs one that stays.")
	}
}
