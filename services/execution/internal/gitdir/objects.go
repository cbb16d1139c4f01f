package gitdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// objectFile matches the files, in a folder of objects, that hold or describe objects.
var objectFile = regexp.MustCompile(`^([0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})|pack/[^/.][^/]*\.(pack|idx|promisor))$`)

// Pin makes hard links in the objects folder to, for the objects in the folder from,
// so that they outlast a git gc of their repository. It fails if any is left without
// a link, as all are on another file system.
func Pin(ctx context.Context, from, to string) error {
	from = disk.Resolved(from)
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		rel, _ := disk.Within(from, path)
		switch {
		case rel == "info":
			return filepath.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(to, rel), 0o700)
		case !objectFile.MatchString(rel):
			return nil
		}
		err = os.Link(path, filepath.Join(to, rel)) //nolint:gosec // A link made to the wrong file is only an unreadable object.
		if errors.Is(err, fs.ErrExist) {
			return nil // The name of such a file says what is in it.
		}
		return err
	})
}

// Sweep removes the locks and half-written objects of a git that failed or was killed.
func Sweep(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "objects/") && strings.HasPrefix(entry.Name(), "tmp_") {
			return root.Remove(name)
		}
		return nil
	})
}
