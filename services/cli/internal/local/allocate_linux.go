package local

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate takes room for a part of a file without writing it.
func allocate(file *os.File, offset, length int64) error {
	for {
		if err := unix.Fallocate(int(file.Fd()), 0, offset, length); err != unix.EINTR {
			return err
		}
	}
}
