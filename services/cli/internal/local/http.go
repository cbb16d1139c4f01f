//go:build unix

package local

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/belay-run/belay/internal/config"
)

// listenHTTP takes the first of the ports that is free, and has projection serve
// there, with the folder's token as an admin of every project.
func (h *host) listenHTTP(ctx context.Context) (err error) {
	for _, port := range h.HTTPPorts {
		if h.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w: give --http-port another port, or 0 for a free one", err)
	}
	cfg := config.DefaultHTTP()
	if h.Config.HTTP != nil {
		cfg = *h.Config.HTTP
	}
	owner := config.Token{Name: h.User, Token: h.token, Rights: config.Rights{Role: "admin", Projects: []string{"*"}}}
	cfg.Listen, cfg.Tokens = h.listener.Addr().String(), append(slices.Clip(cfg.Tokens), owner)
	h.Config.HTTP = &cfg
	return nil
}
