package httpapi

import (
	"bufio"
	"io"
	"mime"
	"net/http"

	"github.com/belay-run/belay/internal/seats"
)

// download offers a file and never a page, because an agent chose the bytes. The
// name may be empty.
func (c *call) download(name string, write func(io.Writer) error) error {
	file := &fileAnswer{call: c, name: name}
	// The buffer also lets a failure near the start still be a problem with its cause.
	buffer := bufio.NewWriterSize(file, seats.Piece)
	err := write(buffer)
	if err == nil {
		err = buffer.Flush()
	}
	switch {
	case err == nil:
		file.begin() // It may be empty.
	case file.begun:
		c.log.Warn("a download was cut short", "route", c.r.Pattern, "error", err)
		panic(http.ErrAbortHandler) // Only a broken connection tells the client that it lacks a part.
	}
	return err
}

// fileAnswer leaves the headers alone until there is content.
type fileAnswer struct {
	call  *call
	name  string
	begun bool
}

func (f *fileAnswer) begin() {
	disposition := "attachment"
	if f.name != "" {
		disposition = mime.FormatMediaType(disposition, map[string]string{"filename": f.name})
	}
	f.call.w.Header().Set("Content-Type", mediaBytes)
	f.call.w.Header().Set("Content-Disposition", disposition)
	f.begun = true
}

func (f *fileAnswer) Write(part []byte) (int, error) {
	if !f.begun {
		f.begin()
	}
	return f.call.Write(part)
}
