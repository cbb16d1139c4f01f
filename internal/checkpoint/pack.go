package checkpoint

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/belay-run/belay/internal/git"
)

// packHeader starts a git pack. The objects follow, and then a checksum.
type packHeader struct {
	Magic   [8]byte
	Objects uint32
}

var packMagic = [8]byte{'P', 'A', 'C', 'K', 0, 0, 0, 2}

// Pack joins git packs in a temporary file, so that any number take one process to
// index. It may have an object more than once.
type Pack struct {
	file   *os.File
	format string
	header packHeader
}

// NewPack begins a Pack in a folder.
func NewPack(dir, format string) (*Pack, error) {
	file, err := os.CreateTemp(dir, "tmp_joined_")
	if err != nil {
		return nil, err
	}
	p := &Pack{file: file, format: format, header: packHeader{Magic: packMagic}}
	if err := binary.Write(file, binary.BigEndian, p.header); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Add appends the objects of a pack, and fails if they do not match its checksum.
func (p *Pack) Add(pack io.Reader) error {
	objects, err := copyObjects(p.file, pack, p.format)
	p.header.Objects += objects
	return err
}

// Finish returns the joined pack, which can be read until Close.
func (p *Pack) Finish() (*io.SectionReader, error) {
	end, err := p.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if err := binary.Write(io.NewOffsetWriter(p.file, 0), binary.BigEndian, p.header); err != nil {
		return nil, err
	}
	sum := git.NewHash(p.format)
	if _, err := io.Copy(sum, io.NewSectionReader(p.file, 0, end)); err != nil {
		return nil, err
	}
	n, err := p.file.Write(sum.Sum(nil))
	return io.NewSectionReader(p.file, 0, end+int64(n)), err
}

// Close removes the file.
func (p *Pack) Close() error { return errors.Join(p.file.Close(), os.Remove(p.file.Name())) }

// copyObjects copies what lies between a pack's header and its checksum, and checks both.
func copyObjects(w io.Writer, pack io.Reader, format string) (objects uint32, err error) {
	sum, r := git.NewHash(format), bufio.NewReaderSize(pack, 64<<10)
	var header packHeader
	switch err := binary.Read(io.TeeReader(r, sum), binary.BigEndian, &header); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), err == nil && header.Magic != packMagic:
		return 0, errDamaged
	case err != nil:
		return 0, err
	}
	for w = io.MultiWriter(w, sum); ; {
		// The last bytes that have come are held back, as they may be the checksum.
		ahead, err := r.Peek(r.Size())
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		body := max(len(ahead)-sum.Size(), 0)
		if _, err := w.Write(ahead[:body]); err != nil {
			return 0, err
		}
		if len(ahead) < r.Size() {
			if !bytes.Equal(ahead[body:], sum.Sum(nil)) {
				return 0, errDamaged
			}
			return header.Objects, nil
		}
		_, _ = r.Discard(body) // They are in the buffer.
	}
}
