package blob

import "bytes"

// admitEvery is how many bytes an upload stores on one admission. Uploads that run
// side by side can each pass a limit by that much.
const admitEvery = 2 * chunkSize

// admitted is content that asks for leave to go on, with the size of what is left.
type admitted struct {
	content *bytes.Reader
	admit   func(left int) error
	allowed int
}

func (a *admitted) Read(p []byte) (int, error) {
	if a.allowed <= 0 && a.content.Len() > 0 {
		if err := a.admit(a.content.Len()); err != nil {
			return 0, err
		}
		a.allowed = admitEvery
	}
	n, err := a.content.Read(p)
	a.allowed -= n
	return n, err
}
