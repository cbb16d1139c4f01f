package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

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
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		printed.CloseWithError(r.Pipe(ctx, printed, strings.Join(names, "\n")+"\n", "cat-file", "--batch=%(objectsize)", "--buffer"))
	}()
	defer func() {
		_ = output.Close()
		<-ended
	}()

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
