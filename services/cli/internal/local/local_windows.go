package local

import (
	"context"
	"errors"
)

// ErrWindows means that a command needs the services, which do not run here.
var ErrWindows = errors.New("on Windows, belay is only a client: " +
	"set NATS_URL to a Belay that runs on Linux, macOS or WSL")

// Visit is never made on Windows.
type Visit struct {
	Deployment
	Folder Folder
}

// Join fails with ErrWindows.
func Join(context.Context, Need, Configuration) (*Visit, error) { return nil, ErrWindows }

// ChooseFolder returns none.
func ChooseFolder(string) (Folder, error) { return "", nil }

// InForce reads the configuration that is named, or else the user's.
func InForce(named string) (Configuration, error) { return Folder("").Configuration(named) }

// Forget fails with ErrWindows.
func (Folder) Forget() error { return ErrWindows }

// Serve fails with ErrWindows.
func Serve(context.Context, Options, func(context.Context, Address) error) error { return ErrWindows }

// Leave has nothing to leave.
func (*Visit) Leave(context.Context) (stays bool) { return false }

// Gone reports true.
func (*Visit) Gone() bool { return true }
