package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/belay-run/belay/internal/config"
)

// systemFolders hold programs that only the machine's owner can replace.
var systemFolders = []string{"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/"}

// trustedName gives /usr/bin/ls as ls, and leaves ./ls as it is.
func trustedName(program string) string {
	if dir, name := path.Split(program); slices.Contains(systemFolders, dir) {
		return name
	}
	return program
}

// anyName gives what a program is called, wherever it is and in whichever case.
func anyName(program string) string { return strings.ToLower(path.Base(program)) }

// commandPattern is a rule's command.
type commandPattern struct {
	config.CommandPattern
	// options and operands divide the arguments. -rf counts as -r and -f.
	options, operands []string
}

func newCommandPattern(text string) commandPattern {
	parsed, err := config.ParseCommand(text)
	if err != nil {
		return commandPattern{}
	}
	p := commandPattern{CommandPattern: parsed}
	for _, arg := range p.Words[min(1, len(p.Words)):] {
		switch {
		case isCluster(arg):
			for _, letter := range arg[1:] {
				p.options = append(p.options, "-"+string(letter))
			}
		case isOption(arg):
			p.options = append(p.options, arg)
		default:
			p.operands = append(p.operands, arg)
		}
	}
	return p
}

func isOption(arg string) bool { return len(arg) > 1 && (arg[0] == '-' || arg[0] == '+') }

// isCluster tells -rf from -delete, by its length alone.
func isCluster(arg string) bool {
	return isOption(arg) && arg[0] == '-' && arg[1] != '-' && len(arg) <= 5
}

// allows wants the pattern's own assignments and words, in their order.
func (p commandPattern) allows(env, words []word) bool {
	n := len(p.Words)
	if len(words) == 0 || len(words) < n || len(words) > n && !p.Open || !slices.EqualFunc(env, p.Env, word.is) {
		return false
	}
	if n == 0 {
		return p.Open
	}
	named := words[0].is(p.Words[0]) || words[0].exact && trustedName(words[0].text) == p.Words[0]
	return named && slices.EqualFunc(words[1:n], p.Words[1:], word.is)
}

// reaches finds the pattern's options anywhere, and its operands between options.
func (p commandPattern) reaches(env, words []word) reach {
	switch {
	case len(words) == 0:
		return never
	case len(p.Words) == 0:
		return surely
	case anyName(words[0].text) != anyName(p.Words[0]):
		return never
	case p.matches(env, words[1:], false):
		return surely
	case p.matches(env, words[1:], true):
		return perhaps
	}
	return never
}

// matches, when guessing, lets each word that is not exact be what suits the pattern.
func (p commandPattern) matches(env, args []word, guessing bool) bool {
	for _, want := range p.Env {
		if !slices.ContainsFunc(env, func(w word) bool { return w.is(want) || guessing && w.mayBe(want) }) {
			return false
		}
	}
	for _, want := range p.options {
		if !slices.ContainsFunc(args, func(w word) bool { return w.hasOption(want) || guessing && w.mayBeOption() }) {
			return false
		}
	}
	// found[n] says that the arguments so far can be read as the first n operands.
	last := len(p.operands)
	found, next := make([]bool, last+1), make([]bool, last+1)
	found[0] = true
	var afterOption bool
	for _, arg := range args {
		option := isOption(arg.text) || guessing && arg.mayBeOption()
		vanishes := guessing && arg.many
		for n := range next {
			// Which options take a value is not known, so any may.
			value := afterOption && n < last
			next[n] = found[n] && (option || value || vanishes || n == last && p.Open)
			if n > 0 && (found[n-1] || vanishes && next[n-1]) {
				want := p.operands[n-1]
				next[n] = next[n] || arg.exact && path.Clean(arg.text) == path.Clean(want) || guessing && arg.mayBe(want)
			}
		}
		found, next = next, found
		afterOption = option && !strings.Contains(arg.text, "=")
	}
	return found[last]
}

func (w word) hasOption(want string) bool {
	if len(want) == 2 && want[0] == '-' && isOption(w.prefix) && w.prefix[1] != '-' {
		return strings.Contains(w.prefix[1:], want[1:])
	}
	return w.is(want) || strings.HasPrefix(w.prefix, want+"=")
}

func (w word) mayBeOption() bool { return !w.exact && (w.prefix == "" || w.prefix[0] == '-') }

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
	dir = path.Clean(dir)
	if dir == name {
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
