package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) showStat(ctx context.Context, thread, run string, changes contracts.Changes) error {
	files, err := a.client.Stat(ctx, thread, changes)
	if err != nil {
		return err
	}
	if err := a.qualify(thread, run, changes, len(files) == 0); err != nil {
		return err
	}
	result := struct {
		contracts.Changes
		Files []contracts.FileChange `json:"files"`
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
