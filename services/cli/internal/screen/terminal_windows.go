package screen

import "os"

// OpenTerminal opens the keyboard of the console, whatever stdin is.
func OpenTerminal() (*os.File, error) { return os.OpenFile("CONIN$", os.O_RDWR, 0) }

// InBackground reports false, as a console suspends no reader.
func InBackground(*os.File) bool { return false }
