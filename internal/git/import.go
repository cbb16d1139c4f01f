package git

import (
	"context"
	"fmt"
	"strings"
	"time"
)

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
	fmt.Fprintf(&im.script, "reset refs/import\ncommit refs/import\nmark %s\ncommitter Belay <belay@localhost> %d +0000\ndata %d\n%s\n",
		mark, time.Now().Unix(), len(message)+1, message)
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
