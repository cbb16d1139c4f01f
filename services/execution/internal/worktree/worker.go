package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/rpc"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// Folder tells the worker what it works on.
type Folder struct {
	// Path is the workspace. Top is where its paths are counted from: Path, or the work
	// tree that a named folder is a part of.
	Path, Top string
	// Shadow is a folder for the worker alone.
	Shadow string
	// Named is set for a folder that a person owns. Only its files are saved or restored.
	Named bool
	// Began is the commit of a checkout, or of a named folder's first state. Branch is
	// the origin's branch that a checkout is of, if that is known.
	Began, Branch string
	// Hidden are absolute paths in the workspace that are never read or written.
	Hidden []string
	// Limit is how many bytes of new files one checkpoint may have, and of new commits.
	Limit int64
}

// Beginning is a folder before anyone has worked in it.
type Beginning struct {
	// Top and Began are for every later Folder.
	Top, Began string
	// First is the commit of its state. Only the shadow has that.
	First string
}

// SaveRequest asks for a checkpoint.
type SaveRequest struct {
	// Since is the state to compare with. Without a Commit, it is an empty one.
	Since contracts.Checkpoint
	// Header is that of the new checkpoint, but for its Commit.
	Header checkpoint.Header
	// Always makes a checkpoint even if nothing has changed.
	Always bool
}

// Saved answers a SaveRequest. Its Commit is empty if nothing has changed.
type Saved struct {
	Header                checkpoint.Header
	Base                  string
	Files, Added, Removed int
	// Omitted names what git would keep, and could not be saved.
	Omitted string
}

// RestoreRequest gives a folder the content of a checkpoint.
type RestoreRequest struct {
	Target contracts.Checkpoint
	Mode   RestoreMode
	// Began is set for a rewind that can be undone only to how the folder was then. It
	// spares what has changed since, as while the node was down after a first attempt.
	Began time.Time
}

// RestoreMode says what a restore may replace.
type RestoreMode int

const (
	// Rewind replaces only what the last Save has saved, and has not changed since.
	Rewind RestoreMode = iota
	// Fresh is for a new folder, in which nothing is worth keeping.
	Fresh
	// BeforeSetup is Fresh for the files outside nested repositories, and leaves git as
	// it is. A setup command can then read them, and still finds the commit that it expects.
	BeforeSetup
)

// ErrNotLoaded says that the shadow lacks a checkpoint. [Client.Load] mends that.
var ErrNotLoaded = errors.New("the node does not have the checkpoint")

// Client is the node's end of one worker. Its methods must not be called concurrently.
type Client struct{ rpc *rpc.Client }

// Connect talks to a worker over its stdin and stdout.
func Connect(stdin io.WriteCloser, stdout io.Reader) *Client {
	return &Client{rpc.NewClient(pipes{stdout, stdin})}
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Close asks the worker to exit.
func (c *Client) Close() error { return c.rpc.Close() }

func call[Reply any](ctx context.Context, c *Client, method string, request any) (Reply, error) {
	var reply, none Reply
	done := make(chan error, 1)
	go func() { done <- c.rpc.Call("Worker."+method, request, &reply) }()
	select {
	case err := <-done:
		if err != nil && err.Error() == ErrNotLoaded.Error() {
			return none, ErrNotLoaded
		}
		return reply, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Open begins each task. A worker that has had the same Folder before is quicker.
func (c *Client) Open(ctx context.Context, f Folder) error {
	_, err := call[bool](ctx, c, "Open", f)
	return err
}

// Begin writes the files of a new clone, or notes what a named folder has.
func (c *Client) Begin(ctx context.Context) (Beginning, error) {
	return call[Beginning](ctx, c, "Begin", true)
}

// Save makes a checkpoint, whose pack [Client.Pack] then reads.
func (c *Client) Save(ctx context.Context, r SaveRequest) (Saved, error) {
	return call[Saved](ctx, c, "Save", r)
}

// Restore returns the names of what it could not make as the checkpoint has it.
func (c *Client) Restore(ctx context.Context, r RestoreRequest) (inexact string, err error) {
	return call[string](ctx, c, "Restore", r)
}

// partSize is how much of a pack one call carries.
const partSize = 1 << 20

// Pack reads the pack of the last Save.
func (c *Client) Pack(ctx context.Context) io.Reader { return &packReader{ctx: ctx, client: c} }

type packReader struct {
	ctx    context.Context
	client *Client
	part   []byte
}

func (r *packReader) Read(into []byte) (n int, err error) {
	if len(r.part) == 0 {
		r.part, err = call[[]byte](r.ctx, r.client, "Read", true)
	}
	if len(r.part) == 0 && err == nil {
		return 0, io.EOF
	}
	n = copy(into, r.part)
	r.part = r.part[n:]
	return n, err
}

// Load gives the shadow the objects of a pack.
func (c *Client) Load(ctx context.Context, pack io.Reader) error {
	for {
		part, err := io.ReadAll(io.LimitReader(pack, partSize))
		if err != nil {
			return err
		}
		// An empty part ends the pack.
		if _, err := call[bool](ctx, c, "Load", part); err != nil || len(part) == 0 {
			return err
		}
	}
}

// ProcessName is the worker's argv[0].
const ProcessName = "belay-git"

// Invoked reports whether this process was started as a worker. It must then call Main.
func Invoked() bool { return len(os.Args) == 1 && os.Args[0] == ProcessName }

// Main serves a Client until that closes, and returns the exit status.
func Main() int {
	server := rpc.NewServer()
	if err := server.Register(new(Worker)); err != nil {
		return 1
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return 0
}

// Worker has the methods that a Client calls. It has no deadlines, as the node kills it.
type Worker struct {
	shadow *shadow
	// surveyed and outgoing are those of the last Save.
	surveyed *survey
	outgoing *os.File
	incoming *os.File
}

// Open serves [Client.Open].
func (w *Worker) Open(f Folder, _ *bool) (err error) {
	w.surveyed = nil
	if w.shadow != nil && reflect.DeepEqual(w.shadow.Folder, f) {
		return w.shadow.reopen()
	}
	w.shadow, err = openShadow(f)
	return err
}

// Begin serves [Client.Begin].
func (w *Worker) Begin(_ bool, b *Beginning) (err error) {
	ctx := context.Background()
	if w.shadow.Named {
		err = noteBaseline(ctx, w.shadow)
	} else {
		err = checkOut(ctx, w.shadow)
	}
	if err != nil {
		return err
	}
	s, err := takeSurvey(ctx, w.shadow, checkpoint.State{})
	if err != nil {
		return err
	}
	*b = Beginning{Top: w.shadow.Top, Began: w.shadow.Began}
	// The first state is not stored, as another node can make it again.
	if b.First, err = commit(ctx, s, checkpoint.Header{Whole: true}); err != nil {
		return err
	}
	return s.remember()
}

// Save serves [Client.Save].
func (w *Worker) Save(r SaveRequest, saved *Saved) error {
	ctx := context.Background()
	_ = w.outgoing.Close() // There may be none.
	since, err := w.load(ctx, r.Since)
	if err != nil {
		return err
	}
	if w.surveyed, err = takeSurvey(ctx, w.shadow, since); err == nil {
		*saved, w.outgoing, err = save(ctx, w.surveyed, r)
	}
	if err != nil {
		w.shadow.cleanUp()
	}
	return err
}

// Restore serves [Client.Restore].
func (w *Worker) Restore(r RestoreRequest, inexact *string) error {
	ctx := context.Background()
	target, err := w.load(ctx, r.Target)
	if err != nil {
		return err
	}
	do := func() (err error) {
		*inexact, err = restore(ctx, w.surveyed, target, r)
		return err
	}
	if r.Mode == Rewind {
		return w.surveyed.withLeftovers(ctx, do)
	}
	if w.surveyed, err = takeSurvey(ctx, w.shadow, target); err != nil {
		return err
	}
	return do()
}

func (w *Worker) load(ctx context.Context, c contracts.Checkpoint) (checkpoint.State, error) {
	if c.Commit == "" {
		return checkpoint.State{}, nil
	}
	state, err := checkpoint.Load(ctx, w.shadow.bare(), c)
	if _, failed := errors.AsType[*git.Error](err); failed || errors.Is(err, git.ErrNoObject) {
		w.shadow.cleanUp()
		return state, ErrNotLoaded
	}
	return state, err
}

// Read serves [Client.Pack].
func (w *Worker) Read(_ bool, part *[]byte) (err error) {
	*part, err = io.ReadAll(io.LimitReader(w.outgoing, partSize))
	return err
}

// Load serves [Client.Load].
func (w *Worker) Load(part []byte, _ *bool) (err error) {
	if w.incoming == nil {
		if w.incoming, err = os.Create(w.shadow.temp("incoming")); err != nil {
			return err
		}
	}
	if len(part) > 0 {
		_, err = w.incoming.Write(part)
		return err
	}
	pack := w.incoming
	w.incoming = nil
	defer os.Remove(pack.Name())
	defer pack.Close()
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return w.shadow.bare().Stream(context.Background(), io.Discard, pack, "index-pack", "--stdin")
}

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
	} else if p.plans != "" && target == filepath.Join(disk.Resolved(p.plans), strings.TrimPrefix(path, p.plans)) {
		// It lies in the plans' folder, and was reached through no link within that.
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
	tracked = entry != ""
	if !tracked {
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
