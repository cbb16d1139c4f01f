package preview

import (
	"errors"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// write gives a file a text, whatever it had.
func write(path, text string) Edit {
	return Edit{
		Path: path, whole: true, said: []contracts.Diff{{Path: path, New: text}},
		apply: func(old string) (string, string, error) { return old, text, nil },
	}
}

func remove(path string) Edit {
	return Edit{Path: path, deletes: true, apply: func(old string) (string, string, error) { return old, "", nil }}
}

// change gives a file the text that a function makes of its old one.
func change(path string, said []contracts.Diff, apply func(old string) (string, error)) Edit {
	return Edit{Path: path, said: said, apply: func(old string) (string, string, error) {
		after, err := apply(old)
		return old, after, err
	}}
}

// patched applies a unified diff, which the agent has made of the file.
func patched(path, movedTo, diff string) Edit {
	hunks, from := parseHunks(diff), ""
	if movedTo != "" {
		path, from = movedTo, path
	}
	e := change(path, diffsOf(path, hunks), func(old string) (string, error) { return patch(old, hunks) })
	e.From, e.quotes = from, true
	return e
}

const byteOrderMark = "\uFEFF"

var errMixedEndings = errors.New("the line endings are mixed")

// unmarked is for an agent that edits a file without its byte order mark, and then puts that back.
func (e Edit) unmarked() Edit {
	apply := e.apply
	e.apply = func(old string) (string, string, error) {
		text, marked := strings.CutPrefix(old, byteOrderMark)
		_, after, err := apply(text)
		if marked && !strings.HasPrefix(after, byteOrderMark) {
			after = byteOrderMark + after
		}
		return old, after, err
	}
	return e
}

// withLF is for an agent that edits a file with LF at its lines' ends, and then gives it
// its CRLF back. Each has its own way with a file that has both.
func (e Edit) withLF() Edit {
	apply := e.apply
	e.apply = func(old string) (string, string, error) {
		plain := toLF(old)
		_, after, err := apply(plain)
		switch {
		case err != nil || plain == old:
			return old, after, err
		case toCRLF(plain) != old:
			return plain, toLF(after), errMixedEndings
		}
		return old, toCRLF(toLF(after)), nil
	}
	return e
}

func toLF(text string) string   { return strings.ReplaceAll(text, "\r\n", "\n") }
func toCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// replace changes the one place where text has old, or each of them.
func replace(text, old, replacement string, each bool) (string, error) {
	switch n := strings.Count(text, old); {
	case n == 0, n > 1 && !each:
		return "", errNoMatch
	case n*len(replacement) > mostResult:
		return "", errTooLarge
	}
	return strings.ReplaceAll(text, old, replacement), nil
}
