package screen

import (
	"os"

	"golang.org/x/sys/windows"
)

// DiscardInput drops what was typed at a terminal and not yet read.
func DiscardInput(terminal *os.File) error {
	return windows.FlushConsoleInputBuffer(windows.Handle(terminal.Fd()))
}
