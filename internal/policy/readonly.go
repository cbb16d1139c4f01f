package policy

import (
	"regexp"
	"slices"
	"strings"
)

// harmless programs write no file and run no other program, whatever their arguments.
var harmless = strings.Fields(`: basename cat cd cmp comm cut df diff dirname du echo false fold head id jq ls md5sum
	nl nproc od paste pwd read readlink realpath rev seq sha1sum sha256sum sha512sum stat tac tail tr true type uname
	wc which whoami`)

// onlyReads says that a program, with these arguments, is known to change nothing.
func onlyReads(words []word) bool {
	if len(words) == 0 || !words[0].exact {
		return false
	}
	name, args := trustedName(words[0].text), words[1:]
	switch name {
	case "grep", "egrep", "fgrep":
		// These are options of ugrep, which some put in its place. GNU's and BSD's have no such.
		return !hasAny(args, "--filter", "--pager", "--view", "--config", "--save-config", "--query", "-Q") &&
			!slices.ContainsFunc(args, func(w word) bool { return strings.HasPrefix(w.text, "---") })
	case "rg":
		return lacks(args, "--pre", "--hostname-bin", "--search-zip", "-z")
	case "sort":
		return lacks(args, "--output", "-o", "--compress-program", "--temporary-directory", "-T")
	case "tree":
		return lacks(args, "-o", "-R")
	case "file":
		return lacks(args, "--compile", "-C", "--uncompress", "-z", "-Z")
	case "find":
		return lacks(args) && !slices.ContainsFunc(args, func(w word) bool { return findActs.MatchString(w.text) })
	case "uniq":
		// It writes to a second operand.
		return len(args) == 0 || all(args[:len(args)-1], flag) && !args[len(args)-1].many
	case "date":
		return all(args, dateFormat)
	case "printf":
		return len(args) > 0 && all(args[:1], textFormat)
	case "test", "[":
		return testOnlyReads(args)
	case "command":
		return len(args) > 0 && (args[0].is("-v") || args[0].is("-V"))
	case "sed":
		return sedOnlyPrints(args)
	case "git":
		return gitOnlyReads(args)
	case "xargs":
		for len(args) > 0 && all(args[:1], xargsFlag) {
			args = args[1:]
		}
		return len(args) > 0 && !args[0].is("xargs") && onlyReads(append(slices.Clip(args), fromInput))
	}
	return slices.Contains(harmless, name)
}

var (
	findActs   = regexp.MustCompile(`^-(exec|ok|delete|rm$|fls|fprint)`)
	flag       = regexp.MustCompile(`^--?[a-zA-Z]`)
	dateFormat = regexp.MustCompile(`^(\+|-u$)`)
	// textFormat leaves out %n, which sets a variable, and the numbers, which zsh evaluates.
	textFormat = regexp.MustCompile(`^([^%\\]|\\[nt\\]|%%|%-?\d*s)*$`)
	xargsFlag  = regexp.MustCompile(`^-([0r]+|[nL]\d+)$`)
)

// all says that each word is known, and has the form.
func all(words []word, form *regexp.Regexp) bool {
	return !slices.ContainsFunc(words, func(w word) bool { return !w.exact || !form.MatchString(w.text) })
}

// hasAny finds one of the options, also in a cluster such as -ro, or shortened as in --out.
func hasAny(args []word, options ...string) bool {
	return slices.ContainsFunc(args, func(w word) bool {
		name, _, _ := strings.Cut(w.prefix, "=")
		return slices.ContainsFunc(options, func(option string) bool {
			return w.hasOption(option) || len(name) > len("--") && strings.HasPrefix(option, name)
		})
	})
}

// lacks says that none of the options is there, or could come of a variable or a glob. A -- does
// not end the search, as it may be the value of the option before it.
func lacks(args []word, options ...string) bool {
	return !hasAny(args, options...) && !slices.ContainsFunc(args, word.mayBeOption)
}

// testOnlyReads keeps out -v and -t, whose operand a shell may evaluate.
func testOnlyReads(args []word) bool {
	if len(args) > 0 && args[len(args)-1].is("]") {
		args = args[:len(args)-1]
	}
	return len(args) == 0 || lacks(args[:len(args)-1], "-v") &&
		!slices.ContainsFunc(args, func(w word) bool { return w.is("-t") })
}

const (
	// sedAddress has no / in brackets, where seds disagree on whether that ends the pattern.
	sedAddress = `(\d+|\$|/([^/\\\[\n]|\\[^\n]|\[\^?[^][/\\^\n]+\])*/)`
	sedCommand = ` *(` + sedAddress + `(,(` + sedAddress + `|\+\d+))?)? *[pq=] *`
)

var (
	sedScript = regexp.MustCompile(`^` + sedCommand + `(;` + sedCommand + `)*;?$`)
	sedFlag   = regexp.MustCompile(`^(-[nEr]+|--quiet|--silent)$`)
)

// sedOnlyPrints wants flags, then scripts that do nothing but print lines, then files.
func sedOnlyPrints(args []word) bool {
	for len(args) > 0 && all(args[:1], sedFlag) {
		args = args[1:]
	}
	if len(args) > 0 && args[0].is("-e") {
		args = args[1:]
	}
	for len(args) > 2 && all(args[:1], sedScript) && args[1].is("-e") {
		args = args[2:]
	}
	return len(args) > 0 && all(args[:1], sedScript) &&
		!slices.ContainsFunc(args[1:], func(w word) bool { return isOption(w.text) || w.mayBeOption() })
}

var (
	gitReaders = strings.Fields(`blame cat-file describe diff grep log ls-files ls-tree merge-base rev-list rev-parse
		shortlog show show-ref status`)
	// gitListings are the arguments with which a subcommand that can also write only lists.
	gitListings = map[string]*regexp.Regexp{
		"branch": regexp.MustCompile(`^(-[arv]+|--(all|list|remotes|show-current))$`),
		"remote": regexp.MustCompile(`^-v$`),
		"tag":    regexp.MustCompile(`^(-l|--list)$`),
	}
)

func gitOnlyReads(args []word) bool {
	for len(args) > 0 {
		switch name, rest := args[0], args[1:]; {
		case !name.exact:
			return false
		case name.is("--no-pager") || name.is("-P") || name.is("--no-optional-locks"):
			args = rest
		case name.is("-C") && len(rest) > 0 && !rest[0].many:
			args = rest[1:]
		case name.is("stash"):
			return len(rest) == 1 && rest[0].is("list")
		case gitListings[name.text] != nil:
			return all(rest, gitListings[name.text])
		default:
			return slices.Contains(gitReaders, name.text) && lacks(rest,
				"--output", "--ext-diff", "--textconv", "--filters", "--open-files-in-pager", "-O", "--help")
		}
	}
	return false
}
