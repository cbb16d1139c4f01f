package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // Git's pack format ends in this checksum.
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
)

// packHeader starts a pack. The objects follow, and then a checksum.
type packHeader struct {
	Magic   [8]byte
	Objects uint32
}

var packMagic = [8]byte{'P', 'A', 'C', 'K', 0, 0, 0, 2}

// Unpack adds the checkpoints of a span that is not empty to a repository that
// git.Bare returned. It joins their packs, so that any number takes one process.
func Unpack(ctx context.Context, repo git.Runner, open Source, c contracts.Changes) error {
	from := cmp.Or(c.From, c.Base)
	if err := checkSpan(from, c.Commit); err != nil {
		return err
	}
	file, err := os.CreateTemp(repo.Dir, "joined-*.pack")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	joined := joinedPack{file: file, header: packHeader{Magic: packMagic}}
	if err := binary.Write(file, binary.BigEndian, joined.header); err != nil {
		return err
	}
	var walked []string
	for commit := c.Commit; commit != from; {
		if commit == "" || commit == c.Base {
			return fmt.Errorf("checkpoint %s does not descend from %s", c.Commit, from)
		}
		if err := checkStep(commit, walked); err != nil {
			return err
		}
		walked = append(walked, commit)
		if commit, err = read(ctx, open, commit, joined.add); err != nil {
			return err
		}
	}
	if err := errors.Join(joined.finish(), file.Close()); err != nil {
		return err
	}
	return install(ctx, repo, file.Name())
}

// install moves a pack into the repository. Git sees it once it has an index.
func install(ctx context.Context, repo git.Runner, pack string) error {
	index := pack + ".idx"
	defer os.Remove(index)
	id, err := repo.Output(ctx, "index-pack", "-o", index, pack)
	if err != nil {
		return err
	}
	name := filepath.Join(repo.Dir, "objects", "pack", "pack-"+id)
	if err := os.Rename(pack, name+".pack"); err != nil {
		return err
	}
	return os.Rename(index, name+".idx")
}

// joinedPack has the objects of several packs, some of them more than once.
type joinedPack struct {
	file   *os.File
	header packHeader
}

func (j *joinedPack) add(pack io.Reader) error {
	var header packHeader
	if err := binary.Read(pack, binary.BigEndian, &header); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	size, err := io.Copy(j.file, pack)
	if err != nil {
		return err
	}
	if header.Magic != packMagic || size < sha1.Size {
		return errDamaged
	}
	j.header.Objects += header.Objects
	// What comes next overwrites this pack's checksum. Git checks each object.
	_, err = j.file.Seek(-sha1.Size, io.SeekCurrent)
	return err
}

func (j *joinedPack) finish() error {
	end, err := j.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	if err := binary.Write(io.NewOffsetWriter(j.file, 0), binary.BigEndian, j.header); err != nil {
		return err
	}
	sum := sha1.New() //nolint:gosec // See the import.
	if _, err := io.Copy(sum, io.NewSectionReader(j.file, 0, end)); err != nil {
		return err
	}
	_, err = j.file.WriteAt(sum.Sum(nil), end)
	return err
}
