package policy

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// command is one program with what it is given.
type command struct {
	env, words []word
	// input is its here-document.
	input string
}

func (c command) text() string { return join(slices.Concat(c.env, c.words)).text }

// runners are the programs that run their arguments, with the number of
// operands that may come before the command.
var runners = map[string]int{
	"builtin": 0, "busybox": 0, "caffeinate": 0, "chronic": 0, "command": 0, "doas": 0, "env": 0, "exec": 0,
	"ionice": 0, "ltrace": 0, "nice": 0, "nocorrect": 0, "noglob": 0, "nohup": 0, "npx": 0, "nsenter": 0,
	"parallel": 0, "pkexec": 0, "setsid": 0, "stdbuf": 0, "strace": 0, "sudo": 0, "time": 0, "trap": 0,
	"unbuffer": 0, "unshare": 0, "uvx": 0, "watch": 0, "xargs": 0,
	"chroot": 1, "chrt": 1, "flock": 1, "gtimeout": 1, "runuser": 1, "script": 1, "ssh": 1, "su": 1,
	"repeat": 1, "taskset": 1, "timeout": 1,
}

var (
	shells = []string{"sh", "bash", "zsh", "dash", "ash", "ksh", "mksh"}
	// foreignShells have a syntax and options of their own.
	foreignShells = []string{"fish", "csh", "tcsh", "nu", "pwsh"}
	// plainShells are those whose syntax the parser can vouch for.
	plainShells = shells[:4]
	// plainFlags change nothing about what a script's words mean.
	plainFlags = regexp.MustCompile(`^-[leux]*c[leux]*$`)
	scriptFlag = regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
)

// run adds the step of a command, and those of the commands that it runs.
func (f frame) run(c command) {
	s := step{text: c.text(), env: c.env, words: c.words, doubt: assigns(c.words)}
	if !c.words[0].exact {
		f.opaque(s.text, "the program is known only when the command runs")
		s.glimpsed = true
	}
	if inner := unwrap(c); inner != nil {
		s.glimpsed = true
		f.add(s)
		f.deeper(s.text, inner)
		return
	}
	f.add(s)
	f.arguments(c)
	f.glimpsed = true
	f.glimpse(c, s.text)
}

// deeper reads what is in a wrapper, if the limits let it.
func (f frame) deeper(text string, read func(frame)) {
	f.depth++
	f.work += len(text) + 1
	if f.depth > maxDepth || f.work > maxWork {
		f.opaque(text, "it is nested too deeply")
		return
	}
	read(f)
}

// unwrap returns how to read a wrapper that adds nothing to the command in it.
func unwrap(c command) func(frame) {
	name, args := trustedName(c.words[0].text), c.words[1:]
	switch {
	case !c.words[0].exact:
	case name == "env":
		env := slices.Clone(c.env)
		for len(args) > 0 && args[0].exact && assignment.MatchString(args[0].text) {
			env, args = append(env, args[0]), args[1:]
		}
		// A PATH for env itself decides which env runs, and no rule has named that.
		if len(c.env) == 0 && len(args) > 0 && args[0].exact && !strings.HasPrefix(args[0].text, "-") {
			return func(f frame) { f.run(command{env, args, c.input}) }
		}
	case slices.Contains(plainShells, name) && len(c.env) == 0 && len(args) == 2:
		if join(args).exact && plainFlags.MatchString(args[0].text) && !isOption(args[1].text) {
			return func(f frame) { f.script(args[1].text) }
		}
	}
	return nil
}

// assigns finds the builtins that set or evaluate a variable that they are given.
func assigns(words []word) (doubt string) {
	args := words[1:]
	names := func(w word) bool { return w.hasOption("-v") || w.mayBeOption() }
	switch words[0].text {
	case "export", "declare", "typeset", "local", "readonly", "let":
		return setsVariable
	case "printf":
		if len(args) > 0 && names(args[0]) {
			return setsVariable
		}
	case "test", "[":
		if slices.ContainsFunc(args, func(w word) bool { return w.is("-v") || w.many }) {
			return evaluates
		}
	case "read", "mapfile", "readarray", "unset", "getopts":
		if slices.ContainsFunc(args, func(w word) bool { return !w.is("-r") && (!w.exact || !isScratch(w.text)) }) {
			return setsVariable
		}
	}
	return ""
}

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
			operands--
			if operands < 0 {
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
		args = args[1:]
		if !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, action) {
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

// stream finds the names of open descriptors, from whichever folder.
var stream = regexp.MustCompile(`^/(dev|proc)/|(^|/)(stdin|\d+)$`)

// isScriptFile tells a file from a stream that the command itself can fill.
func isScriptFile(w word) bool { return w.exact && !stream.MatchString(path.Clean(w.text)) }

// startsShell says that a runner with no command starts a shell on its input.
func startsShell(name string, args []word) bool {
	has := func(options ...string) bool {
		return slices.ContainsFunc(args, func(w word) bool { return slices.ContainsFunc(options, w.hasOption) })
	}
	switch name {
	case "sudo", "doas":
		return has("-s", "-i", "--shell", "--login")
	case "su", "runuser", "script":
		return !has("-c", "--command")
	case "chroot", "nsenter", "pkexec", "ssh", "unshare":
		return true
	}
	return false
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
			isValue = arg.hasOption("-o") || arg.hasOption("-O") || arg.is("+o") || arg.is("+O") ||
				arg.is("--rcfile") || arg.is("--init-file")
		case inline:
			f.evaluate(arg)
			return
		case !piped && isScriptFile(arg):
			return // It runs a file, as any program may.
		}
	}
	f.glimpseInput(c, text)
}

// glimpseForeignShell takes each argument for a script, as any may be one.
func (f frame) glimpseForeignShell(c command, text string) {
	f.opaque(text, "the shell has a syntax of its own")
	for _, arg := range c.words[1:] {
		if isOption(arg.text) {
			f.glimpseOption(arg)
		} else {
			f.evaluate(arg)
		}
	}
	f.evaluate(word{text: c.input, exact: true})
}

// glimpseInput is for a shell that reads its script from a stream.
func (f frame) glimpseInput(c command, text string) {
	f.opaque(text, "the shell's script is not in its arguments")
	f.evaluate(word{text: c.input, exact: true})
}
