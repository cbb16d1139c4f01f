// Package forward has the subcommand that shows an agent's dev server on this machine.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Command returns `belay forward`.
func Command(t *session.Thread) *cobra.Command {
	f := &forwarder{Thread: t}
	return command.WithChild(t, &cobra.Command{
		Use:   "forward THREAD PORT",
		Short: "Reach a port in a thread's sandbox, such as its dev server's",
		Long: `Listen on this machine's loopback, and carry each connection to a port in the
thread's sandbox, until Ctrl-C. LOCAL:PORT listens on another port, and 0:PORT on
a free one. Meanwhile the agent does not count as idle. If it ends all the same,
as at a Stop, the forward waits for the next one. With --json it gives
{"url", "port"}.`,
		Example:           "  belay forward fix 5173\n  belay forward fix 8081:8080",
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if f.local, f.port, err = parsePorts(args[1]); err != nil {
				return err
			}
			return command.OnThread(t, local.Running, f.run)(cmd, args)
		},
	})
}

// portsForm also takes the address that a dev server prints.
var portsForm = regexp.MustCompile(
	`^(?:(\d+):)?(?:(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])?:)?(\d+)(?:/\S*)?$`)

func parsePorts(typed string) (local, port uint16, err error) {
	bad := exit.Usagef("%.80q is no port: give a number from 1 to 65535, such as 3000, or LOCAL:PORT, such as 8000:3000",
		typed)
	parts := portsForm.FindStringSubmatch(strings.TrimSpace(typed))
	if parts == nil {
		return 0, 0, bad
	}
	if parts[1] == "" {
		parts[1] = parts[2]
	}
	here, badHere := strconv.ParseUint(parts[1], 10, 16)
	there, badThere := strconv.ParseUint(parts[2], 10, 16)
	if badHere != nil || badThere != nil || there == 0 {
		return 0, 0, bad
	}
	return uint16(here), uint16(there), nil
}

type forwarder struct {
	*session.Thread
	local, port uint16
	// url is set once it listens, and shown once that is printed.
	url   string
	shown bool
}

func (f *forwarder) run(ctx context.Context, _ []string) error {
	listeners, err := f.listen(ctx)
	if err != nil {
		return err
	}
	to := client.Forwarding{Thread: f.Name, Child: f.Child, Port: f.port, Notify: f.tell}
	switch err := f.Client.Forward(ctx, to, listeners...); {
	case ctx.Err() != nil && f.shown:
		return nil // That is the way to end it.
	case errors.Is(err, client.ErrNoEnvironment):
		return exit.NotFoundf("thread %s has no live agent, so nothing of it listens", f.Args()).
			Try("Start one, as with %s, and try again once it runs.", f.Suggest(`send %s "start the dev server"`, f.Args()))
	default:
		return err
	}
}

// listen takes the port at both addresses of localhost, or a browser might find another program at the other.
func (f *forwarder) listen(ctx context.Context) ([]net.Listener, error) {
	unusable := func(err error) error {
		return exit.Usagef("port %d of this machine is in use, or not yours to take (%v)", f.local, err).
			Try("%s takes a free one.", f.Suggest("forward %s 0:%d", f.Args(), f.port))
	}
	var config net.ListenConfig
	first, err := config.Listen(ctx, "tcp4", fmt.Sprint("127.0.0.1:", f.local))
	if err != nil {
		return nil, unusable(err)
	}
	port := first.Addr().(*net.TCPAddr).Port
	f.url = fmt.Sprint("http://localhost:", port)
	second, err := config.Listen(ctx, "tcp6", fmt.Sprint("[::1]:", port))
	if err == nil {
		return []net.Listener{first, second}, nil
	}
	// Either the port is taken there, or the machine has no IPv6.
	if trial, _ := config.Listen(ctx, "tcp6", "[::1]:0"); trial != nil {
		_, _ = trial.Close(), first.Close()
		return nil, unusable(err)
	}
	return []net.Listener{first}, nil
}

func (f *forwarder) tell(err error) {
	switch {
	case err == nil && !f.shown:
		f.shown = true
		_ = f.Say(map[string]any{"url": f.url, "port": f.port}, "%s", f.url)
		f.Out.Flush()
		f.Note("That leads to port %d of thread %s, until Ctrl-C.", f.port, f.Args())
		f.WarnIfOnDemand()
	case err == nil:
		f.Note("Forwarding again.")
	case errors.Is(err, client.ErrNoListener):
		f.Note("Nothing listens on port %d in thread %s yet: check the port, or have the agent start its server.",
			f.port, f.Args())
	case errors.Is(err, client.ErrNoEnvironment):
		f.Note("The agent of thread %s has ended, and its server with it. Waiting for the next one.", f.Args())
	default:
		f.Note("Connections fail for now: %v", err)
	}
}
