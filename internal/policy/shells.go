package policy

import (
	"path"
	"regexp"
	"slices"
)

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
			isValue = arg.hasOption("-o") || arg.hasOption("-O") || arg.is("+o") || arg.is("+O") || arg.is("--rcfile") || arg.is("--init-file")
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
