package preview

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

var errNoCell = errors.New("the notebook has no such cell")

type cell struct {
	ID string
	// Source is a string, or a list of lines.
	Source json.RawMessage
}

// notebookEdits shows the one cell. Claude writes the file anew in a layout of its own,
// in whose diff the change would be lost.
func notebookEdits(arguments contracts.Value) []Edit {
	var input struct {
		Path   string `json:"notebook_path"`
		Cell   string `json:"cell_id"`
		Source string `json:"new_source"`
		Mode   string `json:"edit_mode"`
	}
	if arguments.Decode(&input) != nil || input.Path == "" {
		return nil
	}
	name := fmt.Sprintf("cell %q", contracts.Abridge(input.Cell, contracts.MaxName))
	part := name + ", which also loses its outputs,"
	switch input.Mode {
	case "insert":
		part = "a new cell after " + name
		if input.Cell == "" {
			part = "a new first cell"
		}
	case "delete":
		part, input.Source = name+", which is deleted,", ""
	}
	apply := func(notebook string) (before, after string, err error) {
		if input.Mode != "insert" {
			before, err = sourceOf(notebook, input.Cell)
		}
		return before, input.Source, err
	}
	return []Edit{{Path: input.Path, part: part, said: []contracts.Diff{{Path: input.Path, New: input.Source}}, apply: apply}}
}

// sourceOf finds a cell by its id, or else as "cell-" and its index.
func sourceOf(notebook, id string) (string, error) {
	var parsed struct{ Cells []cell }
	if json.Unmarshal([]byte(notebook), &parsed) != nil {
		return "", errNoCell
	}
	i := slices.IndexFunc(parsed.Cells, func(c cell) bool { return c.ID == id })
	if i < 0 {
		_, _ = fmt.Sscanf(id, "cell-%d", &i) // Otherwise it stays negative.
	}
	if i < 0 || i >= len(parsed.Cells) {
		return "", errNoCell
	}
	lines := []string{""}
	if source := parsed.Cells[i].Source; json.Unmarshal(source, &lines[0]) != nil && json.Unmarshal(source, &lines) != nil {
		return "", errNoCell
	}
	return strings.Join(lines, ""), nil
}
