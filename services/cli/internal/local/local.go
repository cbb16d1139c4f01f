// Package local runs all of Belay in one process, and finds one that runs.
//
// File locks say who is alive, because the kernel drops them however a process
// ends. A deployment holds one on its record, so a stale record is known as such.
// The users of a deployment that was started on demand each hold a shared one,
// and it shuts down when the last of them is gone.
package local

import (
	"errors"
	"log/slog"
	"path/filepath"
	"time"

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
