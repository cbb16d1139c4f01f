package cli

import (
	"bytes"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
)

func (a *app) decode() *cobra.Command {
	return &cobra.Command{
		Use:   "decode",
		Short: "Turn a message's body on stdin into JSON",
		Long: `Turn a body on stdin, in MessagePack or JSON, into one line of JSON. Other bytes
give {"undecodable": WHY, "bytes": N} and exit 0, so that a subscription goes on.`,
		Example: "  nats sub 'belay.live.>' --translate 'belay decode'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			const largestPayload = 64 << 20 // No NATS server allows more.
			body, err := a.readStdin(largestPayload).all(cmd.Context())
			if err != nil {
				return err
			}
			if len(bytes.TrimSpace(body)) == 0 {
				body = []byte("{}")
			}
			text, err := contracts.ToJSON(body)
			if err != nil {
				return writeJSON(a.out, map[string]any{"undecodable": "neither JSON nor MessagePack: " + err.Error(), "bytes": len(body)})
			}
			_, err = fmt.Fprintf(a.out, "%s\n", text)
			return err
		},
	}
}
