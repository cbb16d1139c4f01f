// Package git is the one way in which Belay runs the git program: without a shell,
// prompts, hooks or background work, and by default with no settings but those it is given.
package git

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1" //nolint:gosec // It is git's choice.
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ErrMissing says that there is no git program to run.
var ErrMissing = errors.New("the git program was not found: install git 2.31 or later, and put it on the PATH")

// guards outrank every configuration file.
var guards = []string{
	"-c", "core.hooksPath=" + os.DevNull,
	"-c", "core.fsmonitor=false",
	"-c", "gc.auto=0",
	"-c", "maintenance.auto=false",
}

// Runner says where git runs. Its zero value runs it in the current folder.
type Runner struct {
	// Dir is the working directory.
	Dir string
	// Env is all of git's environment but PATH and GIT_NO_LAZY_FETCH, which it may replace.
	Env []string
	// UserConfig lets git read the system's and the user's configuration.
	UserConfig bool
	// Supervised is for a caller whose whole process tree is killed by another. Git
	// then stays in the caller's process group.
	Supervised bool
	// Warnings, if set, gets what git writes to its stderr.
	Warnings io.Writer
}

// With returns a Runner that has further variables.
func (r Runner) With(env ...string) Runner {
	r.Env = slices.Concat(r.Env, env)
	return r
}

// Run runs a git command that has no input, and no output of interest.
func (r Runner) Run(ctx context.Context, args ...string) error {
	return r.Pipe(ctx, io.Discard, "", args...)
}

// Output returns what a git command prints, without its last line break.
func (r Runner) Output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := r.Pipe(ctx, &out, "", args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// Pipe is [Runner.Stream] for an input that is at hand.
func (r Runner) Pipe(ctx context.Context, w io.Writer, input string, args ...string) error {
	if input == "" {
		return r.Stream(ctx, w, nil, args...)
	}
	return r.Stream(ctx, w, strings.NewReader(input), args...)
}

// Stream gives input to a git command, and copies what it prints to w. When ctx
// ends, it kills git and all that git started.
func (r Runner) Stream(ctx context.Context, w io.Writer, input io.Reader, args ...string) error {
	running, kill := context.WithCancel(ctx)
	defer kill()

	var stderr tail
	cmd := exec.CommandContext(running, "git", slices.Concat(guards, args)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = r.Dir, r.environ(), input, &stderr
	if r.Warnings != nil {
		cmd.Stderr = io.MultiWriter(&stderr, r.Warnings)
	}
	// A shared ssh connection outlives git, and keeps its stderr open. Stdout is
	// copied here so that this delay cannot cut off a slow reader.
	cmd.WaitDelay = time.Second
	if !r.Supervised {
		isolate(cmd)
	}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if errors.Is(err, exec.ErrNotFound) {
		return ErrMissing
	}
	if err == nil {
		if _, err := io.Copy(w, stdout); err != nil {
			kill()
			_ = cmd.Wait() // It was killed for the reason that is returned.
			return err
		}
		err = cmd.Wait()
	}
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("git %s: %w", args[0], context.Cause(ctx))
	}
	return &Error{Command: args[0], Stderr: stderr.String(), cause: err}
}

func (r Runner) environ() []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "GIT_NO_LAZY_FETCH=1"}
	if !r.UserConfig {
		env = append(env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ATTR_NOSYSTEM=1")
	}
	return slices.Concat(env, r.Env, []string{
		"LC_ALL=C",
		"GIT_TERMINAL_PROMPT=0",
		"GIT_NO_REPLACE_OBJECTS=1",
		// The others are remote helpers, and ext:: runs any command.
		"GIT_ALLOW_PROTOCOL=file:git:http:https:ssh",
	})
}

// Error says that git failed. It leaves out the arguments and the user and
// password of any URL, as they may be secret.
type Error struct {
	Command string
	// Stderr is the end of what git said.
	Stderr string
	cause  error
}

func (e *Error) Error() string {
	if e.Stderr == "" {
		return "git " + e.Command + ": " + e.cause.Error()
	}
	return "git " + e.Command + ": " + e.Stderr
}

func (e *Error) Unwrap() error { return e.cause }

const longestStderr = 2048

var userInfo = regexp.MustCompile(`://[^/\s]*@`)

// tail keeps the last whole lines that were written to it.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - longestStderr; extra > 0 {
		t.kept, t.cut = t.kept[extra:], true
	}
	return len(p), nil
}

func (t *tail) String() string {
	kept := t.kept
	if t.cut {
		// Half of a URL would not be known for one.
		_, kept, _ = bytes.Cut(kept, []byte("\n"))
	}
	text := strings.Join(strings.Fields(strings.ToValidUTF8(string(kept), "?")), " ")
	return userInfo.ReplaceAllString(text, "://")
}

// ExitCode returns the status with which git exited, or -1 if err is of another kind.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

var (
	// webSecrets has the user and password of a web address, and its query.
	webSecrets = regexp.MustCompile(`(?i)^(https?://)(?:[^/]*@)?([^?#]*).*`)
	password   = regexp.MustCompile(`^(\w+://[^/@:]*):[^/]*@`)
)

// WithoutSecrets takes all that may be a token out of a repository's address. The user
// of an ssh address stays: it is no secret, and a login needs it.
func WithoutSecrets(address string) string {
	return password.ReplaceAllString(webSecrets.ReplaceAllString(address, "$1$2"), "$1@")
}

// The modes of an Entry.
const (
	Regular    = "100644"
	Executable = "100755"
	Symlink    = "120000"
	// Gitlink is the mode of a submodule. Its id is a commit of another repository.
	Gitlink = "160000"
)

// Entry is a file as git names it. The zero value stands for no file.
type Entry struct{ Mode, ID string }

// Exists reports whether e is not the zero value.
func (e Entry) Exists() bool { return e.Mode != "" }

// IsBlob reports whether the repository has e's content.
func (e Entry) IsBlob() bool { return e.Exists() && e.Mode != Gitlink }

// Tree has the files of a folder and of all folders in it, by path.
type Tree map[string]Entry

// Set removes the path if e is the zero value.
func (t Tree) Set(path string, e Entry) {
	if e.Exists() {
		t[path] = e
	} else {
		delete(t, path)
	}
}

// Records splits what a command prints with -z.
func Records(out string) []string {
	if out == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
}

// JoinRecords makes the input of a command with -z.
func JoinRecords(records []string) string {
	if len(records) == 0 {
		return ""
	}
	return strings.Join(records, "\x00") + "\x00"
}

// Tree lists the files of a commit. An empty id has none.
func (r Runner) Tree(ctx context.Context, id string) (Tree, error) {
	if id == "" {
		return Tree{}, nil
	}
	out, err := r.Output(ctx, "ls-tree", "-r", "-z", "--full-tree", id)
	records := Records(out)
	tree := make(Tree, len(records))
	for _, record := range records {
		// Each is "mode type id", a tab, and the path.
		info, path, _ := strings.Cut(record, "\t")
		mode, _, _ := strings.Cut(info, " ")
		tree[path] = Entry{Mode: mode, ID: info[strings.LastIndexByte(info, ' ')+1:]}
	}
	return tree, err
}

// ErrNoObject says that a repository lacks an object.
var ErrNoObject = errors.New("git does not have the object")

// Objects passes the content of each named object to use, in order, from one process.
func (r Runner) Objects(ctx context.Context, names []string, use func(i int, content io.Reader) error) error {
	if len(names) == 0 {
		return nil
	}
	output, printed := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		input := strings.Join(names, "\n") + "\n"
		printed.CloseWithError(r.Pipe(ctx, printed, input, "cat-file", "--batch=%(objectsize)", "--buffer"))
	})
	defer running.Wait()
	defer output.Close()

	objects := bufio.NewReader(output)
	for i, name := range names {
		header, err := objects.ReadString('\n')
		if err != nil {
			return err
		}
		size, err := strconv.ParseInt(strings.TrimSpace(header), 10, 64)
		if err != nil {
			return fmt.Errorf("%w %s", ErrNoObject, name)
		}
		content := &io.LimitedReader{R: objects, N: size}
		if err := use(i, content); err != nil {
			return err
		}
		// A line break follows the content.
		if _, err := io.CopyN(io.Discard, objects, content.N+1); err != nil {
			return err
		}
	}
	return nil
}

// Sizes returns the size of each of the objects that the repository has.
func (r Runner) Sizes(ctx context.Context, ids []string) (map[string]int64, error) {
	sizes := map[string]int64{}
	if len(ids) == 0 {
		return sizes, nil
	}
	lines, err := r.Lines(ctx, ids, "cat-file", "--batch-check=%(objectname) %(objectsize)", "--buffer")
	for _, line := range lines {
		id, word, _ := strings.Cut(line, " ")
		if size, err := strconv.ParseInt(word, 10, 64); err == nil {
			sizes[id] = size
		}
	}
	return sizes, err
}

// Lines gives lines to a git command, and returns those that it prints.
func (r Runner) Lines(ctx context.Context, input []string, args ...string) ([]string, error) {
	var in, out strings.Builder
	for _, line := range input {
		in.WriteString(line + "\n")
	}
	err := r.Pipe(ctx, &out, in.String(), args...)
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' }), err
}

// Quote writes a path in the quoted form that git reads wherever it takes no -z.
func Quote(path string) string { return `"` + escapes.Replace(path) + `"` }

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

// Import describes commits, which one process then writes without an index. It sets no ref.
type Import struct {
	script  strings.Builder
	commits int
}

// Commit begins the next commit, with the files of its parent, if it has one. It
// returns a name for it that later commits of the Import can use as an id.
func (im *Import) Commit(message, parent string) string {
	im.commits++
	mark := fmt.Sprint(":", im.commits)
	fmt.Fprintf(&im.script, "reset refs/import\ncommit refs/import\nmark %s\n", mark)
	fmt.Fprintf(&im.script, "committer Belay <belay@localhost> %d +0000\ndata %d\n%s\n",
		time.Now().Unix(), len(message)+1, message)
	if parent != "" {
		fmt.Fprintf(&im.script, "from %s\n", parent)
	}
	return mark
}

// Set puts a file in the commit, or removes it if e is the zero value.
func (im *Import) Set(path string, e Entry) {
	if e.Exists() {
		fmt.Fprintf(&im.script, "M %s %s %s\n", e.Mode, e.ID, Quote(path))
	} else {
		fmt.Fprintf(&im.script, "D %s\n", Quote(path))
	}
}

// Write puts a file with new content in the commit.
func (im *Import) Write(path string, content []byte) {
	fmt.Fprintf(&im.script, "M %s inline %s\ndata %d\n%s\n", Regular, Quote(path), len(content), content)
}

// Run writes the commits, and returns their ids in order.
func (im *Import) Run(ctx context.Context, repo Runner) ([]string, error) {
	im.script.WriteString("reset refs/import\n\n")
	for i := range im.commits {
		fmt.Fprintf(&im.script, "get-mark :%d\n", i+1)
	}
	var out strings.Builder
	err := repo.Pipe(ctx, &out, im.script.String()+"done\n", "fast-import", "--quiet", "--done")
	return strings.Fields(out.String()), err
}

var idForm = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// IsID reports whether s is the whole id of an object, and so is safe as an
// argument and as a file's name.
func IsID(s string) bool { return idForm.MatchString(s) }

// The ways in which a repository can name its objects.
const (
	SHA1   = "sha1"
	SHA256 = "sha256"
)

// FormatOf returns the format of the repository that an id is from.
func FormatOf(id string) string {
	if len(id) == 2*sha256.Size {
		return SHA256
	}
	return SHA1
}

// NewHash returns the hash function of a format.
func NewHash(format string) hash.Hash {
	if format == SHA256 {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // It is git's choice.
}

const (
	bareConfig   = "[core]\n\tbare = true\n\tsafecrlf = false\n\tquotepath = false\n"
	sha256Config = "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
)

// Bare is [BareAs] in the format that the repository has, or else in SHA1.
func Bare(dir string) (Runner, error) {
	config, _ := os.ReadFile(filepath.Join(dir, "config")) // A new one has none.
	if strings.Contains(string(config), "objectformat = sha256") {
		return BareAs(dir, SHA256)
	}
	return BareAs(dir, SHA1)
}

// BareAs returns a Runner for the bare repository at the absolute path dir, which it
// makes if need be. It undoes any settings that were made there. It starts no process.
func BareAs(dir, format string) (Runner, error) {
	for _, sub := range []string{"objects/info", "objects/pack", "refs", "info"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return Runner{}, err
		}
	}
	// A commondir would have git read the settings of another folder.
	for _, name := range []string{"commondir", "info/attributes", "info/grafts"} {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return Runner{}, err
		}
	}
	head := filepath.Join(dir, "HEAD")
	if info, err := os.Stat(head); err != nil || info.Size() == 0 {
		if err := Rewrite(head, "ref: refs/heads/main\n"); err != nil {
			return Runner{}, err
		}
	}
	config := bareConfig + "\trepositoryformatversion = 0\n"
	if format == SHA256 {
		config = bareConfig + sha256Config
	}
	return Runner{Dir: dir, Env: []string{"GIT_DIR=" + dir}}, Rewrite(filepath.Join(dir, "config"), config)
}

// Rewrite replaces one of a repository's small files, and follows no link that
// was put in its place.
func Rewrite(path, content string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}
