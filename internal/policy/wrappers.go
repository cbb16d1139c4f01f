package policy

import (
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
	f.glimpsed = true
	f.glimpse(c, s.text)
}

// deeper reads what is in a wrapper, if the limits let it.
func (f frame) deeper(text string, read func(frame)) {
	f.depth++
	if f.work += len(text) + 1; f.depth > maxDepth || f.work > maxWork {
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
