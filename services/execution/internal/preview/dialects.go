package preview

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// Dialect is an agent's way of saying what an edit does.
type Dialect int

const (
	// Plain is ACP's own: a diff has the old and the new text, of a file or of a part of it.
	Plain Dialect = iota
	// Claude has the true arguments in its input.
	Claude
	// Codex has a patch for apply_patch in its input.
	Codex
	// Gemini has whole files in its diffs, and keeps a file's line endings.
	Gemini
	// Opencode has a unified diff in its request, and the true arguments in its updates.
	Opencode
	// Qwen has whole files in its diffs, and keeps their line endings and byte order marks.
	Qwen
)

// Call is what an agent has said of an edit.
type Call struct {
	contracts.Action
	// Asked is the input of its request for permission, if it has made one.
	Asked json.RawMessage
}

// Edits returns what a call does to files. Known is set if it was read from the input,
// which then has nothing else to tell. Otherwise, the edits are the call's own diffs.
func (d Dialect) Edits(c Call) (edits []Edit, known bool) {
	switch d {
	case Claude:
		edits = claudeEdits(c)
	case Codex:
		edits = codexEdits(c)
	case Opencode:
		edits = opencodeEdits(c)
	case Plain, Gemini, Qwen:
	}
	if len(edits) > 0 {
		return edits, true
	}
	edits = plainEdits(c.Diffs)
	for i, e := range edits {
		switch d {
		case Gemini:
			edits[i] = e.withLF()
		case Qwen:
			edits[i] = e.withLF().unmarked()
		case Plain, Claude, Codex, Opencode:
		}
	}
	return edits, d == Qwen
}

// plainEdits has one edit for all the diffs of a path.
func plainEdits(diffs []contracts.Diff) (edits []Edit) {
	byPath := map[string][]contracts.Diff{}
	for _, d := range diffs {
		byPath[d.Path] = append(byPath[d.Path], d)
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		said := byPath[path]
		e := change(path, said, func(text string) (string, error) { return applyDiffs(text, said) })
		e.quotes, e.whole = true, len(said) == 1 && said[0].Old == ""
		edits = append(edits, e)
	}
	return edits
}

func applyDiffs(text string, diffs []contracts.Diff) (_ string, err error) {
	// Each takes a pass over the file.
	if len(diffs)*len(text) > 16*mostResult {
		return "", errTooLarge
	}
	for _, d := range diffs {
		switch {
		case d.Old == "" && len(diffs) == 1, toLF(d.Old) == toLF(text):
			text = d.New
		case d.Old == "":
			return "", errNoMatch
		default:
			if text, err = replace(text, d.Old, d.New, false); err != nil {
				return "", err
			}
		}
	}
	return text, nil
}

func claudeEdits(c Call) []Edit {
	var input struct {
		Path    string `json:"file_path"`
		Content *string
		Old     string `json:"old_string"`
		New     string `json:"new_string"`
		All     bool   `json:"replace_all"`
	}
	switch {
	case c.Tool == "NotebookEdit":
		return notebookEdits(c.Input)
	case c.Input.Decode(&input) != nil || input.Path == "":
		return nil
	case c.Tool == "Write" && input.Content != nil:
		return []Edit{write(input.Path, *input.Content)}
	case c.Tool != "Edit":
		return nil
	case input.Old == "":
		return []Edit{write(input.Path, input.New)}
	}
	said := []contracts.Diff{{Path: input.Path, Old: input.Old, New: input.New}}
	e := change(input.Path, said, func(text string) (string, error) {
		old := input.Old
		// With text that it deletes, Claude takes the line break that follows.
		if input.New == "" && !strings.HasSuffix(old, "\n") && strings.Contains(text, old+"\n") {
			old += "\n"
		}
		return replace(text, old, input.New, input.All)
	})
	e.everywhere = input.All
	return []Edit{e.withLF()}
}

func opencodeEdits(c Call) (edits []Edit) {
	var asked struct {
		FilePath, Diff string
		Files          []struct{ FilePath, MovePath, Type, Patch string }
	}
	if json.Unmarshal(c.Asked, &asked) != nil || asked.Diff == "" {
		return nil
	}
	// A model may add arguments that the tool ignores, so only exact names count.
	var input map[string]any
	_ = c.Input.Decode(&input) // The request has enough, should the input never come.
	content, writes := input["content"].(string)
	old, replaces := input["oldString"].(string)
	replacement, _ := input["newString"].(string)
	switch {
	case len(asked.Files) > 0:
	case writes && !replaces:
		return []Edit{write(asked.FilePath, content).unmarked()}
	case replaces && !writes && old == "":
		return []Edit{write(asked.FilePath, replacement)}
	default: // Only the diff tells where its loose matching has led.
		return []Edit{patched(asked.FilePath, "", asked.Diff).withLF().unmarked()}
	}
	patchText, _ := input["patchText"].(string)
	added := addedFiles(patchText)
	for _, f := range asked.Files {
		switch {
		case f.Type == "delete":
			edits = append(edits, remove(f.FilePath))
		case f.Type != "add":
			edits = append(edits, patched(f.FilePath, f.MovePath, f.Patch).unmarked())
		default:
			text, _ := patch("", parseHunks(f.Patch)) // It is a diff against nothing.
			// The diff may lack an indentation that the input has.
			if len(added) > 0 && slices.Equal(strings.Fields(added[0]), strings.Fields(text)) {
				text = added[0]
			}
			edits, added = append(edits, write(f.FilePath, text)), added[min(1, len(added)):]
		}
	}
	return edits
}

// addedFiles returns the text of each file that a patch for apply_patch adds.
func addedFiles(patchText string) (texts []string) {
	for _, section := range strings.Split(patchText, "\n*** Add File:")[1:] {
		section, _, _ = strings.Cut(section, "\n***")
		_, body, _ := strings.Cut(section+"\n", "\n")
		texts = append(texts, hunk{lines: slices.Collect(strings.Lines(body))}.text("+"))
	}
	return texts
}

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
	said := []contracts.Diff{{Path: input.Path, New: input.Source}}
	return []Edit{{Path: input.Path, part: part, said: said, apply: apply}}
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
	source := parsed.Cells[i].Source
	if json.Unmarshal(source, &lines[0]) != nil && json.Unmarshal(source, &lines) != nil {
		return "", errNoCell
	}
	return strings.Join(lines, ""), nil
}

// write gives a file a text, whatever it had.
func write(path, text string) Edit {
	return Edit{
		Path: path, whole: true, said: []contracts.Diff{{Path: path, New: text}},
		apply: func(old string) (string, string, error) { return old, text, nil },
	}
}

func remove(path string) Edit {
	return Edit{Path: path, deletes: true, apply: func(old string) (string, string, error) { return old, "", nil }}
}

// change gives a file the text that a function makes of its old one.
func change(path string, said []contracts.Diff, apply func(old string) (string, error)) Edit {
	return Edit{Path: path, said: said, apply: func(old string) (string, string, error) {
		after, err := apply(old)
		return old, after, err
	}}
}

// patched applies a unified diff, which the agent has made of the file.
func patched(path, movedTo, diff string) Edit {
	hunks, from := parseHunks(diff), ""
	if movedTo != "" {
		path, from = movedTo, path
	}
	e := change(path, diffsOf(path, hunks), func(old string) (string, error) { return patch(old, hunks) })
	e.From, e.quotes = from, true
	return e
}

const byteOrderMark = "\uFEFF"

var errMixedEndings = errors.New("the line endings are mixed")

// unmarked is for an agent that edits a file without its byte order mark, and then puts that back.
func (e Edit) unmarked() Edit {
	apply := e.apply
	e.apply = func(old string) (string, string, error) {
		text, marked := strings.CutPrefix(old, byteOrderMark)
		_, after, err := apply(text)
		if marked && !strings.HasPrefix(after, byteOrderMark) {
			after = byteOrderMark + after
		}
		return old, after, err
	}
	return e
}

// withLF is for an agent that edits a file with LF at its lines' ends, and then gives it
// its CRLF back. Each has its own way with a file that has both.
func (e Edit) withLF() Edit {
	apply := e.apply
	e.apply = func(old string) (string, string, error) {
		plain := toLF(old)
		_, after, err := apply(plain)
		switch {
		case err != nil || plain == old:
			return old, after, err
		case toCRLF(plain) != old:
			return plain, toLF(after), errMixedEndings
		}
		return old, toCRLF(toLF(after)), nil
	}
	return e
}

func toLF(text string) string   { return strings.ReplaceAll(text, "\r\n", "\n") }
func toCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// replace changes the one place where text has old, or each of them.
func replace(text, old, replacement string, each bool) (string, error) {
	switch n := strings.Count(text, old); {
	case n == 0, n > 1 && !each:
		return "", errNoMatch
	case n*len(replacement) > mostResult:
		return "", errTooLarge
	}
	return strings.ReplaceAll(text, old, replacement), nil
}
