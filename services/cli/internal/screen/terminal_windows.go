package screen

import (
	"os"

	"golang.org/x/sys/windows"
)

// OpenTerminal opens the keyboard of the console, whatever stdin is.
func OpenTerminal() (*os.File, error) { return os.OpenFile("CONIN$", os.O_RDWR, 0) }

// InBackground reports false, as a console suspends no reader.
func InBackground(*os.File) bool { return false }

// DiscardInput drops what was typed at a terminal and not yet read.
func DiscardInput(terminal *os.File) error {
	return windows.FlushConsoleInputBuffer(windows.Handle(terminal.Fd()))
}
