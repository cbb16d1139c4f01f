package policy

import (
	"regexp"
	"slices"
	"strings"
)

// glimpse looks for the commands that a program may run. It knows no program's
// options in full, and would rather see a command too many than one too few.
func (f frame) glimpse(c command, text string) {
	name, args := anyName(c.words[0].text), c.words[1:]
	operands, isRunner := runners[name]
	switch {
	case name == "cd" || name == "pushd" || name == "chdir":
		f.places.enter(args, f.repeats)
	case name == "popd":
		f.places.lost = true
	case name == "source" || c.words[0].is("."):
		f.places.lost = true
		if i := slices.IndexFunc(args, func(w word) bool { return !isOption(w.text) }); i >= 0 && !isScriptFile(args[i]) {
			f.glimpseInput(c, text)
		}
	case name == "alias" && len(args) > 0:
		f.opaque(text, "it defines an alias, which can change what runs")
		for _, arg := range args {
			_, arg.text, _ = strings.Cut(arg.text, "=")
			f.evaluate(arg)
		}
	case name == "eval":
		f.evaluate(join(args))
	case name == "find":
		f.glimpseFind(args)
	case name == "command" && len(args) > 0 && (args[0].is("-v") || args[0].is("-V")):
	case name == "xargs" || name == "parallel":
		if !f.glimpseRunner(command{env: c.env, words: fed(args)}, operands, true) && name == "parallel" {
			f.glimpseInput(c, text)
		}
	case slices.Contains(shells, name):
		f.glimpseShell(c, text)
	case slices.Contains(foreignShells, name):
		f.glimpseForeignShell(c, text)
	case isRunner:
		if name == "env" && slices.ContainsFunc(args, splitsString) {
			f.opaque(text, "env splits the command by rules of its own")
		}
		if !f.glimpseRunner(command{c.env, args, c.input}, operands, false) && startsShell(name, args) {
			f.glimpseInput(c, text)
		}
	}
}

// evaluate reads a word that is run as a script.
func (f frame) evaluate(script word) {
	if !script.exact {
		f.opaque(script.text, "the script is known only when the command runs")
	}
	f.deeper(script.text, func(f frame) { f.script(script.text) })
}

// glimpseRunner tries each of a runner's arguments at which the command may
// begin, and says whether it is sure that there is one. If the runner feeds its
// command, what it adds is no program to itself, though it is to a runner inside.
func (f frame) glimpseRunner(c command, operands int, feeds bool) (found bool) {
	c.env = slices.Clip(c.env)
	var afterOption bool
	for i, arg := range c.words {
		isValue := afterOption
		afterOption = isOption(arg.text) && !strings.Contains(arg.text, "=") && !arg.is("--")
		switch {
		case assignment.MatchString(arg.text):
			c.env = append(c.env, arg)
			continue
		case isOption(arg.text) || arg.is("-"):
			f.glimpseOption(arg)
			continue
		case strings.ContainsAny(arg.text, " \t\n;|&"):
			f.evaluate(arg)
		case f.work > maxWork:
			f.opaque(arg.text, "it is nested too deeply")
			return false
		case feeds && i == len(c.words)-1:
			return false
		default:
			inner := command{c.env, c.words[i:], c.input}
			f.deeper(inner.text(), func(f frame) { f.run(inner) })
		}
		if !isValue {
			if operands--; operands < 0 {
				return true
			}
		}
	}
	return false
}

// glimpseOption reads a script that is attached to an option: --command='a b',
// or -xc'a b', where any of the first letters may be the last option.
func (f frame) glimpseOption(arg word) {
	if !strings.ContainsAny(arg.text, " \t\n") {
		return
	}
	if _, value, ok := strings.Cut(arg.text, "="); ok && strings.Contains(value, " ") {
		f.evaluate(word{text: value, exact: arg.exact})
	}
	for i := 2; i <= len(shortOptions.FindString(arg.text)); i++ {
		f.evaluate(word{text: arg.text[i:], exact: arg.exact})
	}
}

var shortOptions = regexp.MustCompile(`^-[a-zA-Z]{1,4}`)

func splitsString(arg word) bool { return arg.hasOption("-S") || strings.HasPrefix(arg.text, "--s") }

// fromInput stands for the arguments that xargs adds.
var fromInput = word{text: "…", many: true}

// fed marks what xargs fills in from its input.
func fed(args []word) []word {
	mark := "{}"
	for i, arg := range args {
		if arg.is("-I") && i+1 < len(args) {
			mark, args = args[i+1].text, slices.Concat(args[:i], args[i+2:])
			break
		}
		if attached, ok := strings.CutPrefix(arg.text, "-I"); ok && attached != "" {
			mark = attached
			break
		}
	}
	return append(filled(args, mark), fromInput)
}

// filled makes unknown the words in which a program replaces a mark.
func filled(args []word, mark string) []word {
	args = slices.Clone(args)
	for i, arg := range args {
		if before, _, found := strings.Cut(arg.prefix, mark); found {
			args[i] = word{text: arg.text, prefix: before, many: arg.many}
		}
	}
	return args
}

func (f frame) glimpseFind(args []word) {
	for len(args) > 0 {
		action := args[0].text
		if args = args[1:]; !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, action) {
			continue
		}
		end := 0
		for end < len(args) && !args[end].is(";") && (end == 0 || !args[end].is("+") || !args[end-1].is("{}")) {
			end++
		}
		if inner := (command{words: filled(args[:end], "{}")}); end > 0 {
			f.places.lost = f.places.lost || strings.HasSuffix(action, "dir")
			f.deeper(inner.text(), func(f frame) { f.run(inner) })
		}
		args = args[end:]
	}
}
