package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// configDefault ends the help of a --config flag.
const configDefault = " (default: see belay config)"

func (a *app) config() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Say which configuration file the Belay on this machine uses, and check it",
		Long: `Say which configuration file the Belay on this machine uses, and check it. That is
the file that its data folder last ran with, until --config names another. At first it
is $XDG_CONFIG_HOME/belay/config.yaml (~/.config/belay/config.yaml), if that exists.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return a.showConfig(local.InForce("")) },
	}
	var data string
	forget := &cobra.Command{
		Use:   "forget",
		Short: "Have the data folder go back to your own file, or else to the defaults",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			folder, err := local.ChooseFolder(data)
			if err != nil {
				return err
			}
			if err := folder.Forget(); err != nil {
				return err
			}
			return a.showConfig(folder.Configuration(""))
		},
	}
	forget.Flags().StringVar(&data, "data", "", "the data `folder`, as given to belay up (BELAY_DATA)")
	cmd.AddCommand(forget)
	return cmd
}

func (a *app) showConfig(c local.Configuration, err error) error {
	if err != nil {
		return err
	}
	result := struct {
		File     string       `json:"file,omitempty"`
		Source   local.Source `json:"source"`
		UserFile string       `json:"user_file,omitempty"`
	}{c.File, c.Source, local.UserFile()}
	if os.Getenv("NATS_URL") != "" {
		a.note("NATS_URL names a Belay that has a configuration of its own.")
	}
	return a.say(result, "%s", describeConfig(c))
}

func describeConfig(c local.Configuration) string {
	switch {
	case c.File == "" && c.Source == local.FromRunning:
		return "the defaults, which the running Belay was started with"
	case c.File == "":
		return "the defaults, as there is no " + local.UserFile()
	case c.Source == local.FromRunning:
		return c.File + ", which the running Belay was started with"
	case c.Source == local.FromFolder:
		return c.File + ", which the data folder remembers"
	}
	return c.File
}

// configFor is for a command that looks at a deployment. This machine's files say
// nothing of one that NATS_URL names.
func configFor(named string) (local.Configuration, error) {
	if named == "" && os.Getenv("NATS_URL")+os.Getenv("NATS_CREDS")+os.Getenv("NATS_NKEY") != "" {
		return local.Configuration{Config: config.Default(), Source: local.FromDefaults}, nil
	}
	return local.InForce(named)
}

// configChange is a command's --config, and what the data folder remembered before it.
type configChange struct {
	local.Configuration
	folder  local.Folder
	earlier string
}

func changeConfig(folder local.Folder, named string) (c configChange, err error) {
	if c.Configuration, err = folder.Configuration(named); err != nil {
		return c, err
	}
	c.folder = folder
	c.earlier, err = folder.Remembered()
	return c, err
}

// remark says what the user may not expect of a Belay that runs with the file inUse, if anything.
func (c configChange) remark(inUse string) string {
	forget := c.folder.HowToForget() + " ends that."
	own := local.UserFile()
	_, err := os.Stat(own)
	switch named := c.Source == local.FromFlag; {
	case named && c.earlier != "" && c.earlier != inUse:
		return "All threads in the data folder now run under " + inUse + ", in place of " + c.earlier + "."
	case inUse == own, named && c.earlier == inUse:
	case named:
		return "The data folder remembers " + inUse + " for later commands. " + forget
	case inUse != "":
		return "The configuration is " + inUse + ", which the data folder remembers. Once Belay has shut down, " + forget
	case err == nil:
		return "The running Belay was started without " + own + ", so its rules are not in force until the next start."
	}
	return ""
}

func (a *app) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelWarn}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.err, options))
	}
	return slog.New(slog.NewTextHandler(a.err, options))
}
