// Package overlay has the Go tool build from edited source, and leaves the files
// as they are.
package overlay

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Edit replaces text that occurs once in a file. Without Old, it appends.
type Edit struct{ File, Old, New string }

// Under returns the edits with their files taken to lie under root.
func Under(root string, edits []Edit) []Edit {
	var rooted []Edit
	for _, e := range edits {
		e.File = filepath.Join(root, e.File)
		rooted = append(rooted, e)
	}
	return rooted
}

// Apply returns the text of each edited file.
func Apply(edits []Edit) (map[string]string, error) {
	texts := map[string]string{}
	for _, e := range edits {
		text, read := texts[e.File]
		if !read {
			content, err := os.ReadFile(e.File)
			if err != nil {
				return nil, err
			}
			text = string(content)
		}
		switch n := strings.Count(text, e.Old); {
		case e.Old == "":
			texts[e.File] = text + e.New
		case n == 1:
			texts[e.File] = strings.Replace(text, e.Old, e.New, 1)
		default:
			return nil, fmt.Errorf("%s has %q %d times, not once: bring the edit up to date with the file", e.File, e.Old, n)
		}
	}
	return texts, nil
}

// Write puts the edited files in dir, and returns the flag that makes go use them.
func Write(dir string, edits []Edit) (flag string, err error) {
	texts, err := Apply(edits)
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for file, text := range texts {
		replace[file] = filepath.Join(dir, fmt.Sprint(len(replace), "-", filepath.Base(file)))
		if err := os.WriteFile(replace[file], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	index, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, index, 0o600)
}
