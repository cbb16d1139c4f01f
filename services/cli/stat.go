package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// fileStat is the size of one file's change.
type fileStat struct {
	Path    string `json:"path"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Binary  bool   `json:"binary,omitempty"`
}

func (a *app) showStat(ctx context.Context, changes contracts.Changes, patch string) error {
	files, err := measure(ctx, patch)
	if err != nil {
		return err
	}
	result := struct {
		contracts.Changes
		Files []fileStat `json:"files"`
	}{changes, files}
	return a.print(result, func() error {
		if len(files) == 0 {
			return nil
		}
		rows, added, removed := [][]string{{"ADDED", "REMOVED", "FILE"}}, 0, 0
		for _, f := range files {
			row := []string{strconv.Itoa(f.Added), strconv.Itoa(f.Removed), f.Path}
			if f.Binary {
				row = []string{"binary", "", f.Path}
			}
			rows, added, removed = append(rows, row), added+f.Added, removed+f.Removed
		}
		if err := a.out.Table(rows); err != nil {
			return err
		}
		_, err := fmt.Fprintln(a.out, story.Tally(len(files), added, removed))
		return err
	})
}

// measure has git read the patch, as only it knows all the ways in which it spells a path.
func measure(ctx context.Context, patch string) ([]fileStat, error) {
	files := []fileStat{}
	if patch == "" {
		return files, nil
	}
	// Within a repository, git would leave out the paths above the current folder.
	var out strings.Builder
	if err := (git.Runner{Dir: "/"}).Pipe(ctx, &out, patch, "apply", "--numstat", "-z", "--whitespace=nowarn"); err != nil {
		return nil, err
	}
	for record := range strings.SplitSeq(strings.TrimSuffix(out.String(), "\x00"), "\x00") {
		var f fileStat
		added, rest, _ := strings.Cut(record, "\t")
		removed, path, _ := strings.Cut(rest, "\t")
		if f.Path, f.Binary = path, added == "-"; !f.Binary {
			f.Added, _ = strconv.Atoi(added)
			f.Removed, _ = strconv.Atoi(removed)
		}
		files = append(files, f)
	}
	return files, nil
}
