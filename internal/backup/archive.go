// Package backup copies a deployment to a file while it works, and from there into an
// empty cluster.
//
// All journals share one stream, so its messages up to one sequence are a state that
// the deployment was once in. An object is stored before any commit names it, and is
// copied after that cut, so the file has it. Only a deletion removes commits or
// objects, and it commits its tombstone first. The tombstones are therefore read last,
// and explain whatever went missing on the way.
//
// Of the buckets, the file has the grants, the roster and the drains. The others follow
// from the journals, and hold stream sequences that mean nothing in another cluster. The
// inbox is left out: its commands have no receipt yet, and would start runs.
//
// A restore keeps the services from starting ([bus.StreamRestore]) until each journal ends
// in the state machine's decision on [thread.Restore]. If it is interrupted they stay
// waiting, and the next restore starts from the beginning.
package backup

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/chunks"
	"github.com/belay-run/belay/internal/journal"
)

// A file is the line "belay-backup 1", and then one gzip stream, whose checksum covers
// the rest. In that, each record is four bytes of length and a MessagePack map.
const (
	firstLine = "belay-backup %d\n"
	version   = 1
	// largestRecord is past the largest message that a server can be set to take.
	largestRecord = 65 << 20
)

// ErrUnusable is wrapped by every complaint about a file.
var ErrUnusable = errors.New("this is no usable backup")

// record has one of its fields.
type record struct {
	Commit *commit `json:"commit,omitempty"`
	// Copy stands for a commit that a redaction has removed.
	Copy  *commit `json:"copy,omitempty"`
	Entry *entry  `json:"entry,omitempty"`
	// Object is followed by its chunks, and then by Whole or Lost.
	Object *object `json:"object,omitempty"`
	Chunk  []byte  `json:"chunk,omitempty"`
	Whole  bool    `json:"whole,omitempty"`
	Lost   bool    `json:"lost,omitempty"`
	// End is the last.
	End *Summary `json:"end,omitempty"`
}

type commit struct {
	contracts.Ref
	Header map[string][]string `json:"header,omitempty"`
	Body   []byte              `json:"body"`
}

type entry struct {
	Bucket string `json:"bucket"`
	Key    string `json:"key"`
	Value  []byte `json:"value"`
}

type object struct {
	Project string `json:"project"`
	Name    string `json:"name"`
}

// Summary says what a backup holds.
type Summary struct {
	TakenAt time.Time `json:"taken_at"`
	// Threads counts the families, without the deleted ones.
	Threads int `json:"threads"`
	Commits int `json:"commits"`
	Objects int `json:"objects"`
	// Damaged are the objects that could not be read, as project/name.
	Damaged []string `json:"damaged,omitempty"`
	// Incomplete are the families, as project.thread, with a workspace whose latest
	// checkpoint is damaged or missing.
	Incomplete []string `json:"incomplete,omitempty"`
}

type writer struct{ *gzip.Writer }

func newWriter(to io.Writer) (writer, error) {
	if _, err := fmt.Fprintf(to, firstLine, version); err != nil {
		return writer{}, err
	}
	zipped, err := gzip.NewWriterLevel(to, gzip.BestSpeed)
	return writer{zipped}, err
}

func (w writer) put(r record) error {
	body, err := contracts.MessagePack.Marshal(r)
	if err == nil {
		size := binary.BigEndian.AppendUint32(nil, uint32(len(body))) //nolint:gosec // It came in one message.
		_, err = w.Write(append(size, body...))
	}
	return err
}

type reader struct{ from io.Reader }

func newReader(from io.Reader) (reader, error) {
	buffered := bufio.NewReader(from)
	line, _ := buffered.ReadSlice('\n') // A file that cannot be read has no such line.
	var has int
	if _, err := fmt.Sscanf(string(line), firstLine, &has); err != nil {
		return reader{}, fmt.Errorf("%w: `belay admin backup` did not write it", ErrUnusable)
	}
	if has != version {
		return reader{}, fmt.Errorf("%w: it has format %d, and this release reads %d: "+
			"restore it with the release that wrote it", ErrUnusable, has, version)
	}
	unzipped, err := gzip.NewReader(buffered)
	return reader{unzipped}, damaged(err)
}

// next returns the End only once the checksum has been found right.
func (r reader) next() (next record, err error) {
	var size uint32
	if err := binary.Read(r.from, binary.BigEndian, &size); err != nil {
		return next, damaged(err)
	}
	if size > largestRecord {
		return next, damaged(fmt.Errorf("a record claims %d bytes", size))
	}
	body := make([]byte, size)
	if _, err = io.ReadFull(r.from, body); err == nil {
		err = contracts.Unmarshal(body, &next)
	}
	if err == nil && next.End != nil {
		var more int64
		if more, err = io.Copy(io.Discard, r.from); more > 0 {
			err = errors.New("something follows its end")
		}
	}
	return next, damaged(err)
}

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: it is cut short or damaged (%w): use another copy", ErrUnusable, err)
}

// errLost ends the content of an object that the backup could not finish reading.
var errLost = errors.New("the object is not whole")

// chunk returns the next of those that follow an Object.
func (r reader) chunk() ([]byte, error) {
	switch next, err := r.next(); {
	case err != nil:
		// Whoever reads must not take it for the end of the content.
		return nil, fmt.Errorf("%w: %v", ErrUnusable, err) //nolint:errorlint // It may wrap io.EOF.
	case next.Whole:
		return nil, io.EOF
	case next.Lost:
		return nil, errLost
	case len(next.Chunk) == 0:
		return nil, damaged(errors.New("an object has no end"))
	default:
		return next.Chunk, nil
	}
}

// Archive is a backup that has been read to its end, and found whole.
type Archive struct {
	Summary
	file io.ReadSeeker
	// alive has each family, and is false for a deleted one.
	alive map[contracts.Ref]bool
}

// Open checks a backup. The file must stay open until the restore is done.
func Open(file io.ReadSeeker) (*Archive, error) {
	a := &Archive{file: file, alive: map[contracts.Ref]bool{}}
	err := a.walk(func(r record, _ io.Reader) error {
		switch {
		case r.Commit != nil && r.Commit.Check() == nil:
			// A damaged commit is restored as it was: it stops its own family and no other.
			if _, err := journal.Decode(r.Commit.Body); errors.Is(err, journal.ErrNewerFormat) {
				return fmt.Errorf("%w: thread %s: %w", ErrUnusable, r.Commit.Ref, err)
			}
			a.alive[r.Commit.Ref] = !r.Commit.isTombstone()
		case r.Copy != nil && r.Copy.Check() == nil:
		case r.Entry != nil && slices.Contains(keptBuckets, r.Entry.Bucket):
		case r.Object != nil && contracts.CheckName("project", r.Object.Project) == nil:
		case r.End != nil:
			a.Summary = *r.End
		default:
			return damaged(errors.New("a record makes no sense"))
		}
		return nil
	})
	return a, err
}

// walk visits each record from the start. An object comes with its content.
func (a *Archive) walk(visit func(r record, content io.Reader) error) error {
	if _, err := a.file.Seek(0, io.SeekStart); err != nil {
		return fmt.Errorf("%w: it is read twice, so it must be a file: %w", ErrUnusable, err)
	}
	from, err := newReader(a.file)
	for r := (record{}); err == nil && r.End == nil; {
		if r, err = from.next(); err != nil {
			break
		}
		content := chunks.Reader(from.chunk)
		if err = visit(r, content); err == nil && r.Object != nil {
			_, err = io.Copy(io.Discard, content)
		}
		if errors.Is(err, errLost) {
			err = nil
		}
	}
	return err
}
