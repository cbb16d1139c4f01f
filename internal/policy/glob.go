package policy

import (
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// glob is a rule's path.
type glob string

func newGlob(pattern string) glob {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	return glob(path.Clean(pattern))
}

func (g glob) allows(file word, workspace string) bool {
	name, inside := file.text, true
	if !path.IsAbs(string(g)) {
		name, inside = within(workspace, name)
	}
	return file.exact && inside && doublestar.MatchUnvalidated(string(g), name)
}

// reaches ignores case, as some file systems do.
func (g glob) reaches(file word, workspace string) reach {
	pattern, name := strings.ToLower(string(g)), strings.ToLower(file.text)
	relative, inside := within(strings.ToLower(workspace), name)
	var matches bool
	switch {
	case path.IsAbs(pattern):
		matches = doublestar.MatchUnvalidated(pattern, name)
	case strings.HasPrefix(pattern, "**/") || !path.IsAbs(workspace):
		matches = doublestar.MatchUnvalidated("**/"+pattern, strings.TrimPrefix(name, "/"))
	default:
		matches = inside && doublestar.MatchUnvalidated(pattern, relative)
	}
	switch {
	case matches && name != "":
		return surely
	case !file.exact:
		return perhaps
	}
	return never
}

// within returns a clean path relative to a folder, if it is in that folder.
func within(dir, name string) (relative string, inside bool) {
	if !path.IsAbs(dir) {
		return "", false
	}
	if dir = path.Clean(dir); dir == name {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// pathWord takes a path from a tool call. Some tools expand a leading ~.
func pathWord(name string) word {
	return word{text: name, exact: name != "" && name[0] != '~' && !strings.ContainsRune(name, 0)}
}

// under makes a path clean and absolute. It is not exact if that takes a folder
// that is unknown.
func (w word) under(dir string) word {
	if path.IsAbs(w.text) || !w.exact && strings.HasPrefix(w.text, "~") {
		dir = ""
	}
	name := path.Join(dir, w.text)
	exact := w.exact && path.IsAbs(name)
	if strings.HasPrefix(name, "~") {
		name = "/" + name
	}
	return word{text: name, exact: exact}
}
