package backup

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
)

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
			a.alive[r.Commit.Ref] = !r.Commit.buries()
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
		chunks := &content{reader: from}
		if err = visit(r, chunks); err == nil && r.Object != nil {
			_, err = io.Copy(io.Discard, chunks)
		}
		if errors.Is(err, errLost) {
			err = nil
		}
	}
	return err
}
