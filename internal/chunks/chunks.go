// Package chunks reads content that comes a piece at a time.
package chunks

import "io"

// Reader joins the chunks that next returns. After an error, io.EOF too, next is not called again.
func Reader(next func() ([]byte, error)) io.Reader { return &reader{next: next} }

type reader struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		r.rest, r.err = r.next()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
