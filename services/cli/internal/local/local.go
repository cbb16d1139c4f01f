// Package local runs all of Belay in one process, and finds one that runs.
//
// File locks say who is alive, because the kernel drops them however a process
// ends. A deployment holds one on its record, so a stale record is known as such.
// The users of a deployment that was started on demand each hold a shared one,
// and it shuts down when the last of them is gone.
package local

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/monitor"
)

// Folder is the absolute path of a deployment's data.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Options describe a deployment to run.
type Options struct {
	Folder Folder
	Config Configuration
	// Ports are tried in order. 0 is any free one. Without HTTPPorts, no HTTP is served.
	Ports, HTTPPorts []int
	// User is the actor of what is done over HTTP with the folder's token.
	User string
	// OnDemand makes the deployment last only as long as it has visitors. Its node
	// starts when one asks for it, so that reading a thread never starts an agent.
	OnDemand bool
	Log      *slog.Logger
	Monitor  *monitor.Monitor
}

// Address says how to reach a deployment.
type Address struct {
	// NATSURL includes the token.
	NATSURL string `json:"nats_url"`
	HTTPURL string `json:"http_url"`
	Token   string `json:"token"`
}

// Deployment is the record that a deployment keeps in its folder while it runs.
type Deployment struct {
	Address
	PID      int       `json:"pid"`
	Config   string    `json:"config"`
	OnDemand bool      `json:"on_demand"`
	Since    time.Time `json:"since"`
}

// CommandName is the name of a command's connection to NATS.
const CommandName = "belay-cli"

// AgentsEndedSubject is told when a deployment that shuts down has ended its agents. The commands
// that are connected then have a moment to read their threads.
const AgentsEndedSubject = "belay.local.agents-ended"

// ErrNone means that no deployment runs, and the need did not justify starting one.
var ErrNone = errors.New("no Belay is running on this machine")

// Need is what a command wants of a deployment.
type Need int

const (
	// Running takes only a deployment that runs already.
	Running Need = iota
	// History starts one without a node, if there is data to read.
	History
	// Folders is History with a node, which saves, rewinds and removes folders and starts no run.
	Folders
	// Agents starts one if need be, and makes sure that its node runs agents.
	Agents
)

// memoryFile holds the path of the configuration that a folder last ran with.
//
// The threads in a folder outlive the deployment that was given their rules. So each
// deployment writes this file before it serves, and the next one starts with the same
// configuration or not at all, unless it is given another.
const memoryFile = "config.path"

// Source says why a configuration applies.
type Source string

// The sources, of which the first that has a file counts.
const (
	FromFlag     Source = "flag"
	FromRunning  Source = "running"
	FromFolder   Source = "remembered"
	FromUser     Source = "user"
	FromDefaults Source = "defaults"
)

// Configuration is what a deployment runs with.
type Configuration struct {
	config.Config
	// File is an absolute path. It is empty for the defaults.
	File   string
	Source Source
	// piped is what File is to hold, if it stands in for a pipe, which gives its content only once.
	piped []byte
}

// ConfigError means that a configuration cannot be used.
type ConfigError struct{ error }

// UserFile returns where the user's own configuration is looked for, or nothing if the
// user has no home. It never depends on the working folder, in which agents write.
func UserFile() string {
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		home, _ := os.UserHomeDir()
		if !filepath.IsAbs(home) {
			return ""
		}
		dir = filepath.Join(home, ".config")
	}
	return filepath.Join(dir, "belay", "config.yaml")
}

// Configuration reads the file that is named, or else the one that the folder remembers,
// or else the user's. It changes nothing.
func (f Folder) Configuration(named string) (c Configuration, err error) {
	if named != "" {
		c, err = f.readNamed(named)
	} else if c, err = f.readRemembered(); err == nil && c.File == "" {
		c, err = readUsers()
	}
	if err != nil {
		return c, ConfigError{err}
	}
	return c, nil
}

func (f Folder) readNamed(named string) (c Configuration, err error) {
	text, err := config.Read(named)
	if err != nil {
		return c, err
	}
	if c.Config, err = config.Parse(named, text); err != nil {
		return c, err
	}
	if c.File, err = filepath.Abs(named); err != nil {
		return c, err
	}
	c.Source = FromFlag
	// Such a path can lead to a regular file, and yet to another one in the next process.
	descriptor := c.File == "/dev/stdin" || strings.HasPrefix(c.File, "/dev/fd/") || strings.HasPrefix(c.File, "/proc/")
	if info, err := os.Stat(c.File); descriptor || err == nil && !info.Mode().IsRegular() {
		c.File, c.piped = f.path(fmt.Sprintf("config-%.6x.yaml", sha256.Sum256(text))), append([]byte{}, text...)
	}
	return c, nil
}

func (f Folder) readRemembered() (c Configuration, err error) {
	if c.File, err = f.Remembered(); err != nil || c.File == "" {
		return c, err
	}
	var lost string
	switch info, err := os.Stat(c.File); {
	case errors.Is(err, fs.ErrNotExist):
		lost = "is gone"
	case err == nil && info.Size() == 0 && info.ModTime().After(f.configuredAt()): // A failed write leaves this.
		lost = "has been emptied"
	}
	if lost != "" {
		return c, fmt.Errorf("%s %s, and the threads in %s ran under its rules: "+
			"put it back, give --config another file, or go on without it after %s", c.File, lost, f, f.HowToForget())
	}
	c.Source = FromFolder
	c.Config, err = config.Load(c.File)
	return c, err
}

func readUsers() (c Configuration, err error) {
	defaults, file := Configuration{Config: config.Default(), Source: FromDefaults}, UserFile()
	if file == "" {
		return defaults, nil
	}
	if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) {
		c.File, c.Source = file, FromUser
		c.Config, err = config.Load(file)
		return c, err
	}
	// Whoever wrote one of these believes that its rules are in force.
	for _, name := range []string{"config.yml", "belay.yaml", "belay.yml"} {
		misnamed := filepath.Join(filepath.Dir(file), name)
		if _, err := os.Stat(misnamed); err == nil {
			return c, fmt.Errorf("%s is not read: rename it to %s, or move it away", misnamed, filepath.Base(file))
		}
	}
	return defaults, nil
}

// Remembered returns the file that the folder last ran with, if it ran with one.
func (f Folder) Remembered() (string, error) {
	if f == "" {
		return "", nil
	}
	file, err := os.ReadFile(f.path(memoryFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSuffix(string(file), "\n"), err
}

// configuredAt returns when the folder was given the file that it remembers, or else the zero time.
func (f Folder) configuredAt() (at time.Time) {
	if info, err := os.Stat(f.path(memoryFile)); err == nil {
		at = info.ModTime()
	}
	return at
}

// HowToForget returns the command that makes the folder forget its file.
func (f Folder) HowToForget() string {
	if usual, _ := ChooseFolder(""); f == usual || f == "" {
		return "`belay config forget`"
	}
	return fmt.Sprintf("`belay config forget --data '%s'`", strings.ReplaceAll(string(f), "'", `'\''`))
}

// remember is for the holder of the host's lock.
func (f Folder) remember(c Configuration) error {
	switch earlier, err := f.Remembered(); {
	case err != nil:
		return err
	case earlier == c.File:
		return c.keepPiped()
	case earlier != "" && c.Source != FromFlag:
		return fmt.Errorf("another Belay has just given %s the configuration %s: try again", f, earlier)
	}
	if err := c.keepPiped(); err != nil {
		return err
	}
	return WriteFile(f.path(memoryFile), []byte(c.File+"\n"))
}

// keepPiped writes the file that stands in for a pipe.
func (c Configuration) keepPiped() error {
	if _, err := os.Stat(c.File); c.piped == nil || err == nil { // Its name comes from its content.
		return nil
	}
	return WriteFile(c.File, c.piped)
}

// ReplaceFile writes a file that only its owner can read. It leaves the earlier one until
// the new one is whole and on the disk, so that no reader and no crash finds a part.
func ReplaceFile(path string, write func(io.Writer) error) error {
	part, err := os.CreateTemp(filepath.Dir(path), ".belay-*")
	if err != nil {
		return err
	}
	defer os.Remove(part.Name())
	buffered := bufio.NewWriter(part)
	if err := cmp.Or(write(buffered), buffered.Flush(), part.Sync(), part.Close()); err != nil {
		return err
	}
	if err := os.Rename(part.Name(), path); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close() // Not every file system syncs a folder.
	}
	return nil
}

// WriteFile is ReplaceFile for content that is at hand.
func WriteFile(path string, content []byte) error {
	return ReplaceFile(path, func(to io.Writer) error {
		_, err := to.Write(content)
		return err
	})
}

// ForDeployment is InForce for a command that looks at a deployment. This machine's files say
// nothing of one that NATS_URL names.
func ForDeployment(named string) (Configuration, error) {
	if named == "" && os.Getenv("NATS_URL")+os.Getenv("NATS_CREDS")+os.Getenv("NATS_NKEY") != "" {
		return Configuration{Config: config.Default(), Source: FromDefaults}, nil
	}
	return InForce(named)
}

// Describe says which file it is, and why that one.
func (c Configuration) Describe() string {
	switch {
	case c.File == "" && c.Source == FromRunning:
		return "the defaults, which the running Belay was started with"
	case c.File == "":
		return "the defaults, as there is no " + UserFile()
	case c.Source == FromRunning:
		return c.File + ", which the running Belay was started with"
	case c.Source == FromFolder:
		return c.File + ", which the data folder remembers"
	}
	return c.File
}

// ConfigChange is a command's --config, and what the data folder remembered before it.
type ConfigChange struct {
	Configuration
	folder  Folder
	earlier string
}

// ChangeConfig reads the configuration that the folder is about to run with.
func (f Folder) ChangeConfig(named string) (ConfigChange, error) {
	next, err := f.Configuration(named)
	if err != nil {
		return ConfigChange{}, err
	}
	earlier, err := f.Remembered()
	return ConfigChange{next, f, earlier}, err
}

// Remark says what the user may not expect of a Belay that runs with the file inUse, if anything.
func (c ConfigChange) Remark(inUse string) string {
	forget := c.folder.HowToForget() + " ends that."
	own := UserFile()
	_, err := os.Stat(own)
	switch named := c.Source == FromFlag; {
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

// A deployment has one configuration for all its threads, though one that is started on
// demand was given it for a single thread. So the folder keeps which each last ran under.
const (
	// threadsDir has a file for each thread, which holds the path of its configuration.
	threadsDir = "config.threads"
	// othersFile holds that of the threads which have none there.
	othersFile = "config.others"
)

func (f Folder) threadFile(project, thread string) string {
	return filepath.Join(f.path(threadsDir), fmt.Sprintf("%.16x", sha256.Sum256([]byte(project+"/"+thread))))
}

// RanUnder returns the configuration file that a thread last ran under. It is empty for the defaults.
func (f Folder) RanUnder(project, thread string) (string, error) {
	for _, record := range []string{f.threadFile(project, thread), f.path(othersFile)} {
		if file, err := os.ReadFile(record); !errors.Is(err, fs.ErrNotExist) {
			return string(file), err
		}
	}
	return "", nil
}

// RunsUnder records a thread's configuration file.
func (f Folder) RunsUnder(project, thread, file string) error {
	if err := os.MkdirAll(f.path(threadsDir), 0o700); err != nil {
		return err
	}
	return WriteFile(f.threadFile(project, thread), []byte(file))
}

// allRunUnder is RunsUnder for every thread, and is for the holder of the host's lock.
func (f Folder) allRunUnder(file string) error {
	if err := WriteFile(f.path(othersFile), []byte(file)); err != nil {
		return err
	}
	return os.RemoveAll(f.path(threadsDir))
}
