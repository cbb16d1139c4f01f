//go:build unix

package screen

import (
	"os"

	"golang.org/x/sys/unix"
)

// OpenTerminal opens the keyboard of the controlling terminal, whatever stdin is.
func OpenTerminal() (*os.File, error) { return os.Open("/dev/tty") }

// InBackground reports whether to read the terminal would suspend this process.
func InBackground(terminal *os.File) bool {
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0) // That cannot fail for the caller itself.
	return err == nil && foreground != own
}
