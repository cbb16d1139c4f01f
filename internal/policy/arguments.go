package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxPath is the longest argument that is taken for a path.
const maxPath = 4096

// argument is a word of a command that may name a file. Only deny and ask rules on paths see it.
type argument struct {
	// reads says that the command changes nothing, and changes that it is sure to change this file.
	reads, changes bool
}

var (
	// fileless programs open none of their arguments.
	fileless = []string{"echo", "printf"}
	// changers change all the files that they name, and copiers the last.
	changers = strings.Fields("chgrp chmod chown mkdir mv rm rmdir shred tee touch truncate unlink")
	copiers  = strings.Fields("cp install ln rsync")
)

// arguments notes the words of a command that may name files.
func (f frame) arguments(c command) {
	name, args := anyName(c.words[0].text), c.words[1:]
	if slices.Contains(fileless, name) {
		return
	}
	// The build of `go build` is not the folder of that name.
	if slices.Contains(suites, name) || name == "make" {
		args = c.words[max(1, len(prefixOf(c.words))):]
		for name == "make" && len(args) > 0 && all(args[:1], subcommandName) {
			args = args[1:]
		}
	}
	reads := onlyReads(c.words)
	changes := slices.Contains(changers, name) || name == "sed" && hasAny(args, "-i", "--in-place")
	words := slices.Concat(c.env, args)
	for i, w := range words {
		use := argument{reads: reads, changes: changes || i == len(words)-1 && slices.Contains(copiers, name)}
		for _, file := range filesIn(w) {
			f.files = append(f.files, step{text: name, kind: kindExecute, file: &file, argument: &use, glimpsed: true})
		}
	}
}

// filesIn returns the paths that a word may hold, as in a, --file=a, -fa.txt, HEAD:a and @a.
func filesIn(w word) (files []word) {
	add := func(text string) {
		if text != "" && len(text) <= maxPath && !strings.ContainsAny(text, "\n\x00") {
			files = append(files, word{text: text, exact: w.exact, many: w.many})
		}
	}
	switch {
	case w == fromInput:
	case !strings.HasPrefix(w.text, "-"):
		add(w.text)
	case len(w.text) > 2 && w.text[1] != '-' && strings.ContainsAny(w.text, "./"):
		add(w.text[2:])
	}
	for _, mark := range []string{"=", ":", "@"} {
		if _, rest, found := strings.Cut(w.text, mark); found && !strings.HasPrefix(rest, "//") {
			add(rest)
		}
	}
	return files
}

// reachesArgument takes a variable for no file, or any rule on a path would stop most commands.
func (r *rule) reachesArgument(s step, workspace string) reach {
	most := surely
	switch changing := slices.Contains(changeKinds, r.Kind); {
	case r.Path == "", changing && s.argument.reads:
		return never
	case changing && !s.argument.changes:
		most = perhaps
	case !changing && !slices.Contains([]string{"", kindExecute, kindRead, kindSearch}, r.Kind):
		return never
	}
	switch {
	case s.file.text == "":
		return perhaps
	case r.glob.reaches(word{text: s.file.text, exact: true}, workspace) == surely:
		return most
	case !s.file.exact && r.glob.meets(s.file.text, workspace):
		return perhaps
	}
	return never
}

// meets says that a shell's glob, such as .env*, can spell a name that the rule has. A bare *
// counts as none.
func (g glob) meets(pattern, workspace string) bool {
	const wildcards = "*?[{"
	names := strings.FieldsFunc(strings.ToLower(string(g)), func(c rune) bool { return strings.ContainsRune("/{},", c) })
	parts := strings.Split(strings.ToLower(pattern), "/")
	for i, part := range parts {
		if !strings.ContainsAny(part, wildcards) || strings.Trim(part, "*") == "" || strings.Count(part, "{") > 2 {
			continue
		}
		for _, name := range names {
			hidden := name[0] == '.' && part[0] != '.' && part[0] != '{'
			if hidden || !doublestar.MatchUnvalidated(part, name) {
				continue
			}
			spelled := strings.Join(slices.Concat(parts[:i], []string{name}, parts[i+1:]), "/")
			if g.reaches(word{text: path.Clean(spelled), exact: true}, workspace) == surely {
				return true
			}
		}
	}
	return false
}
