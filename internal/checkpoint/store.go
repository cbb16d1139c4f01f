// Package checkpoint writes and reads the saved states of a workspace.
//
// A checkpoint is a [State], written as one git commit. It describes the workspace by
// how it differs from its base, with both sides of each file that differs. So a reader
// needs neither the node nor the repository, and what the repository's origin has is
// not stored again.
//
// It is stored as a header and a git pack. The pack has the commit and the agent's own
// history, less what the checkpoint before it has. The header names that parent, so a
// chain can be walked, copied and checked without git. A whole checkpoint needs no
// other. The first is whole, and so is one that follows a damaged chain.
//
// Format 1, which is only read, has files alone. Its commit has the workspace's whole
// tree, and is stored as a git bundle with both sides of what differs from its parent.
package checkpoint

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/chunks"
	"github.com/belay-run/belay/internal/git"
)

var errDamaged = errors.New("what is stored is damaged")

// Header comes before the pack of a stored checkpoint.
type Header struct {
	Commit string `json:"-"`
	// Parent is the checkpoint before, if there is one.
	Parent string `json:"parent,omitempty"`
	// Whole is set if the pack needs nothing of the Parent's.
	Whole bool `json:"whole,omitempty"`
	// format1 is set for a git bundle, whose Parent may be the workspace's base.
	format1 bool
}

func (h Header) String() string {
	kind := "step"
	if h.Whole {
		kind = "whole"
	}
	return fmt.Sprintf("# belay checkpoint 2\n%s %s after %s\n\n", kind, h.Commit, cmp.Or(h.Parent, "none"))
}

const id = `([0-9a-f]{64}|[0-9a-f]{40})`

var (
	headerForm  = regexp.MustCompile(`^# belay checkpoint 2\n(whole|step) ` + id + ` after (?:` + id + `|none)\n\n`)
	format1Form = regexp.MustCompile(`^# v2 git bundle\n(?:-` + id + ` \n)?` + id + ` refs/heads/checkpoint\n\n`)
)

func readHeader(r *bufio.Reader, commit string) (h Header, err error) {
	const longest = 200
	start, err := r.Peek(longest)
	if err != nil && !errors.Is(err, io.EOF) {
		return h, err
	}
	current, earlier := headerForm.FindStringSubmatch(string(start)), format1Form.FindStringSubmatch(string(start))
	var text string
	switch {
	case current != nil:
		text, h = current[0], Header{Whole: current[1] == "whole", Commit: current[2], Parent: current[3]}
	case earlier != nil:
		text, h = earlier[0], Header{Whole: earlier[1] == "", Parent: earlier[1], Commit: earlier[2], format1: true}
	}
	if text == "" || h.Commit != commit || !h.Whole && h.Parent == "" {
		return h, errDamaged
	}
	_, err = r.Discard(len(text))
	return h, err
}

// read hands a checkpoint's pack to use.
func read(ctx context.Context, open Source, commit string, use func(pack io.Reader) error) (h Header, err error) {
	if err := cmp.Or(ctx.Err(), checkID(commit)); err != nil {
		return h, err
	}
	stored, err := open(ctx, commit)
	if err == nil {
		defer stored.Close()
		r := bufio.NewReader(stored)
		if h, err = readHeader(r, commit); err == nil {
			err = use(r)
		}
	}
	if err != nil {
		return h, fmt.Errorf("reading checkpoint %s: %w", commit, err)
	}
	return h, nil
}

func checkID(commit string) error {
	if !git.IsID(commit) {
		return fmt.Errorf("%.80q is not a commit's id: give all of its digits", commit)
	}
	return nil
}

// checkSpan allows an empty from.
func checkSpan(from, commit string) error {
	return cmp.Or(checkID(commit), checkID(cmp.Or(from, commit)))
}

const longestChain = 100_000

// walk visits c's checkpoint and then its parents, for as long as they are needed to
// read it and to reach c.From. It returns the headers of those after c.From.
func walk(c contracts.Changes, visit func(commit string) (Header, error)) (span []Header, err error) {
	if err := checkSpan(c.From, c.Commit); err != nil {
		return nil, err
	}
	seen, reached := map[string]bool{}, c.From == ""
	for commit := c.Commit; ; {
		if seen[commit] || len(seen) == longestChain {
			return nil, fmt.Errorf("the chain of checkpoints behind %s has no end: %w", c.Commit, errDamaged)
		}
		seen[commit] = true
		h, err := visit(commit)
		if err != nil {
			return nil, err
		}
		if !reached {
			span, reached = append(span, h), h.Parent == c.From
		}
		first := h.Parent == "" || h.format1 && h.Parent == c.Base
		switch {
		case !reached && first:
			return nil, fmt.Errorf("checkpoint %s does not descend from %s", c.Commit, c.From)
		// In format 1, the steps of a span have all that it takes to compare its ends.
		case reached && (first || h.Whole || h.format1 && c.From != ""):
			return span, nil
		}
		commit = h.Parent
	}
}

// Check reads back all that a restore of c needs. It does not need the git program.
func Check(ctx context.Context, open Source, c contracts.Checkpoint) error {
	if c.Commit == "" {
		return nil
	}
	_, err := walk(contracts.Changes{Checkpoint: c}, func(commit string) (Header, error) {
		return CheckLink(ctx, open, commit)
	})
	return err
}

// CheckLink reads back one checkpoint, without those before it.
func CheckLink(ctx context.Context, open Source, commit string) (Header, error) {
	return read(ctx, open, commit, func(pack io.Reader) error {
		_, err := copyObjects(io.Discard, pack, git.FormatOf(commit))
		return err
	})
}

// Copy gives to all that a restore of c needs. It does not need the git program.
func Copy(ctx context.Context, from Source, to Store, c contracts.Checkpoint) error {
	if c.Commit == "" {
		return nil
	}
	var missing []string
	_, err := walk(contracts.Changes{Checkpoint: c}, func(commit string) (Header, error) {
		has, err := to.Has(ctx, commit)
		if has || err != nil {
			return Header{Whole: true}, err
		}
		missing = append(missing, commit)
		return read(ctx, from, commit, func(io.Reader) error { return nil })
	})
	if err != nil {
		return err
	}
	// The oldest goes first, so that to never has a checkpoint without its parent.
	for _, commit := range slices.Backward(missing) {
		stored, err := from(ctx, commit)
		if err == nil {
			err = errors.Join(to.Put(ctx, commit, stored), stored.Close())
		}
		if err != nil {
			return fmt.Errorf("copying checkpoint %s: %w", commit, err)
		}
	}
	return nil
}

// Gather adds the packs of c's chain to a Pack, and returns the headers of the
// checkpoints after c.From, the latest first.
func Gather(ctx context.Context, pack *Pack, open Source, c contracts.Changes) ([]Header, error) {
	return walk(c, func(commit string) (Header, error) { return read(ctx, open, commit, pack.Add) })
}

// Source opens a stored checkpoint.
type Source func(ctx context.Context, commit string) (io.ReadCloser, error)

// Store keeps the checkpoints of one family of threads.
type Store interface {
	Open(ctx context.Context, commit string) (io.ReadCloser, error)
	Has(ctx context.Context, commit string) (bool, error)
	// Put stores all of it, or nothing.
	Put(ctx context.Context, commit string, content io.Reader) error
}

// Folder is a Store in a local folder, which the first Put makes.
type Folder string

// Open implements Store.
func (f Folder) Open(_ context.Context, commit string) (io.ReadCloser, error) {
	if err := checkID(commit); err != nil {
		return nil, err
	}
	return os.Open(filepath.Join(string(f), commit))
}

// Has implements Store.
func (f Folder) Has(_ context.Context, commit string) (bool, error) {
	if err := checkID(commit); err != nil {
		return false, err
	}
	_, err := os.Stat(filepath.Join(string(f), commit))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Put implements Store.
func (f Folder) Put(_ context.Context, commit string, content io.Reader) error {
	if err := checkID(commit); err != nil {
		return err
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(f), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(string(f), commit))
}

// InParts is the Source for checkpoints that stay on a node, which ask reads piece by piece.
func InParts(ask func(context.Context, contracts.PartQuery) (contracts.Part, error)) Source {
	return func(ctx context.Context, commit string) (io.ReadCloser, error) {
		query := contracts.PartQuery{Commit: commit}
		return io.NopCloser(chunks.Reader(func() ([]byte, error) {
			part, err := ask(ctx, query)
			if len(part.Data) == 0 || err != nil {
				return nil, cmp.Or(err, io.EOF)
			}
			query.Offset += uint64(len(part.Data))
			return part.Data, nil
		})), nil
	}
}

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
