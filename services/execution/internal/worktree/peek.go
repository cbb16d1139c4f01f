package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// A peek reads no more than this of one file, and of all.
const (
	mostOfOneFile  = 4 << 20
	mostOfAllFiles = 16 << 20
)

// PeekRequest asks what is at some absolute paths.
type PeekRequest struct {
	Paths []string
	// Plans is a folder outside the workspace whose files may be read too.
	Plans string
}

// Peek returns a file for each path. It has the text only of what a checkpoint would
// show as well, so that an approval stores nothing that is kept out of those.
func (c *Client) Peek(ctx context.Context, r PeekRequest) ([]preview.File, error) {
	files, err := call[[]preview.File](ctx, c, "Peek", r)
	if err == nil && len(files) != len(r.Paths) {
		return nil, fmt.Errorf("git's worker gave %d files for %d paths", len(files), len(r.Paths))
	}
	return files, err
}

// Peek serves [Client.Peek].
func (w *Worker) Peek(r PeekRequest, files *[]preview.File) error {
	p := peek{shadow: w.shadow, plans: r.Plans, repositories: map[string]*repository{}, room: mostOfAllFiles}
	for _, path := range r.Paths {
		*files = append(*files, p.at(context.Background(), path))
	}
	return nil
}

type peek struct {
	shadow *shadow
	plans  string
	// repositories are those that have been opened, by their paths.
	repositories map[string]*repository
	room         int64
}

func (p *peek) at(ctx context.Context, path string) preview.File {
	target, err := filepath.EvalSymlinks(path)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Lstat(target)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return preview.File{}
	case err != nil:
		return preview.File{Withheld: "it cannot be read", Private: true}
	}

	f := preview.File{Exists: true, Size: info.Size()}
	root := p.shadow.Path
	name, inside := disk.Within(root, target)
	if inside {
		f.Withheld = p.secrecy(ctx, join(p.shadow.scope(), name))
		f.Private = f.Withheld != ""
	} else if p.plans != "" && target == filepath.Join(disk.Resolved(p.plans), strings.TrimPrefix(path, p.plans)) { // No link within it leads there.
		root = disk.Resolved(p.plans)
		name, inside = disk.Within(root, target)
	}
	switch {
	case f.Private:
	case !inside: // Such as ~/.aws/credentials, or what an ignored .env links to.
		f.Withheld, f.Private = "it lies outside the workspace", true
	case !info.Mode().IsRegular():
		f.Withheld = "it is no ordinary file"
	case f.Size > min(mostOfOneFile, p.room):
		f.Withheld = "it is too large"
	default:
		f.Text, f.Withheld = readText(root, name, info)
		p.room -= f.Size
	}
	if f.Withheld != "" {
		f.Stamp = fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, " ", info.ModTime().UnixNano())
	}
	return f
}

// readText reads the very file that was seen, or says why not. Whatever has taken its
// place meanwhile, a fifo or a link, can neither block the open nor lead out of root.
func readText(root, name string, seen fs.FileInfo) (text, withheld string) {
	const unreadable = "it cannot be read"
	folder, err := os.OpenRoot(root)
	if err != nil {
		return "", unreadable
	}
	defer folder.Close()
	file, err := folder.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return "", unreadable
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !os.SameFile(info, seen) || !info.Mode().IsRegular() {
		return "", unreadable
	}
	content, err := io.ReadAll(io.LimitReader(file, seen.Size()+1))
	switch {
	case err != nil || int64(len(content)) != seen.Size():
		return "", unreadable
	case !utf8.Valid(content) || slices.Contains(content, 0):
		return "", "it is not UTF-8 text"
	}
	return string(content), ""
}

// secrecy says why a path of a State may hold a secret, or nothing.
func (p *peek) secrecy(ctx context.Context, path string) string {
	isGits := func(name string) bool { return strings.EqualFold(name, ".git") }
	switch {
	case p.shadow.hides(path):
		return "it is hidden from agents"
	case slices.ContainsFunc(strings.Split(path, "/"), isGits):
		return "it is git's own"
	}
	// For a file that a nested repository does not track, the rules of the outer ones count too.
	for dir := parent(path); ; dir = parent(dir) {
		if _, found := gitdir.Read(p.shadow.abs(join(dir, ".git"))); found || dir == "" {
			reason, tracked, err := p.ask(ctx, dir, path)
			if err != nil {
				return "git cannot tell whether it is ignored"
			}
			if reason != "" || tracked || dir == "" {
				return reason
			}
		}
	}
}

// ask asks the repository at dir about a path.
func (p *peek) ask(ctx context.Context, dir, path string) (secrecy string, tracked bool, err error) {
	r := p.repositories[dir]
	if r == nil {
		if r, err = openRepository(ctx, p.shadow, dir); err != nil {
			return "", false, err
		}
		p.repositories[dir] = r
	}
	name := r.name(path)
	entry, listErr := r.git.Output(ctx, "ls-files", "-z", "-v", "--", ":(literal)"+name)
	filter, attrErr := r.git.Output(ctx, "check-attr", "-z", "filter", "--", "./"+name)
	var ignored []string
	if tracked = entry != ""; !tracked {
		ignored, err = r.ignored(ctx, []string{path}, "--no-index")
	}
	switch {
	case len(ignored) > 0:
		secrecy = "git ignores it"
	case tracked && (entry[0] == 'S' || entry[0] >= 'a'):
		secrecy = "git is told to overlook its changes"
	case !slices.Contains(git.Records(filter), "unspecified") && !slices.Contains(git.Records(filter), "unset"):
		secrecy = "git has a filter for it, which may keep it secret"
	}
	return secrecy, tracked, cmp.Or(listErr, attrErr, err)
}
