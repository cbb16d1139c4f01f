package policy

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// glimpse looks for the commands that a program may run. It knows no program's
// options in full, and would rather see a command too many than one too few.
func (f frame) glimpse(c command, text string) {
	name, args := anyName(c.words[0].text), c.words[1:]
	operands, isRunner := runners[name]
	switch {
	case name == "cd" || name == "pushd" || name == "chdir":
		f.places.enter(args, f.repeats)
	case name == "popd" || name == "source" || c.words[0].is("."):
		f.places.lost = true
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
		f.glimpseRunner(command{env: c.env, words: fed(args)}, operands)
	case slices.Contains(shells, name):
		f.glimpseShell(c, text)
	case isRunner:
		f.glimpseRunner(command{c.env, args, c.input}, operands)
	}
}

// evaluate reads a word that is run as a script.
func (f frame) evaluate(script word) {
	if !script.exact {
		f.opaque(script.text, "the script is known only when the command runs")
	}
	f.deeper(script.text, func(f frame) { f.script(script.text, syntax.LangBash) })
}

// glimpseRunner tries each of a runner's arguments at which the command may begin.
func (f frame) glimpseRunner(c command, operands int) {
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
			if _, value, _ := strings.Cut(arg.text, "="); strings.Contains(value, " ") {
				f.evaluate(word{text: value, exact: arg.exact})
			}
			continue
		case strings.ContainsAny(arg.text, " \t\n;|&"):
			f.evaluate(arg)
		case f.work > maxWork:
			f.opaque(arg.text, "it is nested too deeply")
			return
		case i < len(c.words)-1 || arg != fromInput:
			inner := command{c.env, c.words[i:], c.input}
			f.deeper(inner.text(), func(f frame) { f.run(inner) })
		}
		if !isValue {
			if operands--; operands < 0 {
				return
			}
		}
	}
}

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

func (f frame) glimpseShell(c command, text string) {
	var inline, piped, isValue bool
	for _, arg := range c.words[1:] {
		switch {
		case isValue:
			isValue = false
		case arg.is("--version") || arg.is("--help"):
			return
		case isOption(arg.text) && arg.exact || arg.is("-"):
			inline = inline || scriptFlag.MatchString(arg.text)
			piped = piped || arg.hasOption("-s")
			isValue = arg.hasOption("-o") || arg.hasOption("-O") || arg.is("+o") || arg.is("--rcfile") || arg.is("--init-file")
		case inline:
			f.evaluate(arg)
			return
		case !piped && arg.exact && !strings.HasPrefix(arg.text, "/dev/"):
			return // It runs a file, as any program may.
		}
	}
	f.opaque(text, "the shell's script is not in its arguments")
	f.evaluate(word{text: c.input, exact: true})
}
