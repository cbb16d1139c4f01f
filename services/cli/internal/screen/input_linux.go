package screen

import (
	"os"

	"golang.org/x/sys/unix"
)

// DiscardInput drops what was typed at a terminal and not yet read.
func DiscardInput(terminal *os.File) error {
	return unix.IoctlSetInt(int(terminal.Fd()), unix.TCFLSH, unix.TCIFLUSH)
}
