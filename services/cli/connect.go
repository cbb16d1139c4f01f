package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/user"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// action is the body of a subcommand that has a.client to use.
type action func(ctx context.Context, args []string) error

// connected makes an action into a subcommand's RunE.
func (a *app) connected(need local.Need, do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.connect(cmd.Context(), need); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
}

// connect reaches the server that the environment names, or else the local one.
func (a *app) connect(ctx context.Context, need local.Need) error {
	return a.reach(ctx, need, local.Configuration{})
}

// connectWith is connect for a command that has --config.
func (a *app) connectWith(ctx context.Context, need local.Need, file string) (err error) {
	var change configChange
	if a.namedConfig = file != ""; a.namedConfig {
		folder, _ := local.ChooseFolder("") // Join reports that, if the folder is needed.
		if change, err = changeConfig(folder, file); err != nil {
			return err
		}
	}
	switch err := a.reach(ctx, need, change.Configuration); {
	case err != nil:
		return err
	case a.visit == nil && file != "":
		a.note("--config has no effect, because NATS_URL names a Belay that has its own.")
	// To go on would run the agent under rules other than the ones asked for.
	case file != "" && a.visit.Config != change.File:
		return usage("the Belay that is running was not started with %s", file).
			try("Leave --config out to use it as it is, or set BELAY_DATA to another folder to start a second one.")
	case a.visit != nil && a.visit.OnDemand: // `belay up` has said it.
		a.remark(change.remark(a.visit.Config))
	case a.visit != nil && a.visit.Config == "":
		a.remark(change.remark(""))
	}
	return nil
}

func (a *app) reach(ctx context.Context, need local.Need, named local.Configuration) (err error) {
	if no := contracts.CheckName("project", a.project); no != nil {
		return usage("%s", no.Detail)
	}
	options, err := bus.Credentials()
	if err != nil {
		return usage("%v", err)
	}
	url, hint := os.Getenv("NATS_URL"), "Check NATS_URL, NATS_CREDS or NATS_NKEY, and for TLS NATS_CA, NATS_CERT and NATS_KEY.\nUnset them to use the Belay on this machine."
	if len(options) > 0 {
		url = cmp.Or(url, nats.DefaultURL)
	}
	if url == "" {
		if a.visit, err = local.Join(ctx, need, named); err != nil {
			return err
		}
		url, hint = a.visit.NATSURL, "Look at what `belay up` has printed."
	}
	options = append(options, nats.Name("belay-cli"))
	a.dial = func(project string) (*client.Client, error) { return client.Connect(url, project, options...) }
	if a.client, err = a.dial(a.project); err != nil && a.visit != nil {
		a.client, err = a.redial(ctx)
	}
	if err != nil {
		return fail(exitUnreachable, "unreachable", "cannot reach NATS: %v", err).try("%s", hint)
	}
	return nil
}

// redial waits out a restart of the local server, which a full disk causes, and then for
// the services to have joined it again.
func (a *app) redial(ctx context.Context) (c *client.Client, err error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	quiet := slog.New(slog.DiscardHandler)
	_ = retry.Do(ctx, quiet, "", func() error {
		c, err = a.dial(a.project)
		return err
	})
	if err == nil {
		_ = retry.Do(ctx, quiet, "", func() error { // The command says so, if they do not.
			_, err := bus.AskRoom(ctx, c.Conn())
			return err
		})
	}
	return c, err
}

// disconnect reports whether a Belay that was started on demand stays for others.
func (a *app) disconnect(ctx context.Context) (stays bool) {
	if a.client != nil {
		a.client.Close()
	}
	stays = a.visit != nil && a.visit.Leave(ctx)
	a.client, a.visit = nil, nil
	return stays
}

func (a *app) onDemand() bool { return a.visit != nil && a.visit.OnDemand }

// commanding adds the flags of a subcommand that changes a thread.
func (a *app) commanding(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&a.header.ID, "id", "", "the command's `id`: a retry with the same one takes effect once")
	flags.StringVar(&a.header.Actor, "actor", userName(), "the `name` to record")
	flags.StringVar((*string)(&a.header.Origin), "origin", string(contracts.OriginUser), "the `kind` of sender: unattended programs say system")
	flags.DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait for the command to be decided")
	completeFlag(cmd, "origin", oneOf(contracts.OriginUser, contracts.OriginSystem, contracts.OriginAgent, contracts.OriginMCP, contracts.OriginSchedule))
	return cmd
}

func userName() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return os.Getenv("USER")
}

// do sends the command that the user asked for. With --json, the receipt of a
// refusal is a result like any other.
func (a *app) do(ctx context.Context, thread string, cmd contracts.Command) (contracts.Receipt, error) {
	cmd.Head().ID, cmd.Head().Child = a.header.ID, a.header.Child
	receipt, err := a.issue(ctx, thread, cmd)
	if receipt.Status == contracts.Refused && a.json {
		_ = writeJSON(a.out, receipt)
	}
	return receipt, err
}

// issue sends a command in the user's name, and waits for its receipt.
func (a *app) issue(ctx context.Context, thread string, cmd contracts.Command) (contracts.Receipt, error) {
	if a.timeout <= 0 {
		return contracts.Receipt{}, usage("--timeout is %s: give a time such as 10s", a.timeout)
	}
	timed, cancel := awake.WithTimeout(ctx, a.timeout)
	defer cancel()
	cmd.Head().Actor, cmd.Head().Origin = a.header.Actor, a.header.Origin
	var receipt contracts.Receipt
	err := a.underRules(timed, thread, cmd, func() (err error) {
		receipt, err = a.client.Do(client.WithTraceparent(timed, os.Getenv("TRACEPARENT")), thread, cmd)
		return err
	})
	if errors.Is(err, client.ErrUndecided) {
		err = fail(exitUndecided, "undecided", "command %s is stored, but dispatch has not decided it yet", receipt.ID).
			try("It takes effect when dispatch runs. To get its receipt, repeat it with --id %s.", receipt.ID)
	}
	if err != nil && !isRefusal(err) && errors.Is(timed.Err(), context.DeadlineExceeded) {
		if errors.Is(err, context.Canceled) { // That is how the contexts made from this one end.
			err = fail(exitUnreachable, "unreachable", "NATS did not answer in %s, so command %s may not have been stored", a.timeout, cmd.Head().ID).
				try("Repeat it with --id %s.", cmd.Head().ID)
		}
		err = a.whyNotStored(ctx, err)
	}
	return receipt, err
}

// command sends a command, and says in a line that it was accepted.
func (a *app) command(ctx context.Context, thread string, cmd contracts.Command, format string, args ...any) error {
	receipt, err := a.do(ctx, thread, cmd)
	if err != nil {
		return err
	}
	return a.say(receipt, format, args...)
}
