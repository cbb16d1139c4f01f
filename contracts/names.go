package contracts

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The names that apply where none is given.
const (
	DefaultProject = "default"
	DefaultPool    = "default"
)

// OwnPrefix starts the ids of the messages and Stops that Belay makes itself. No
// command's id may.
const OwnPrefix = "belay:"

// Ref names a root thread, and with it the thread's family and journal.
type Ref struct {
	Project string `json:"project"`
	Thread  string `json:"thread"`
}

// String returns "project.thread", as in subjects and keys.
func (r Ref) String() string { return r.Project + "." + r.Thread }

// RefOf undoes Ref.String. Check says whether the result is sound.
func RefOf(id string) Ref {
	project, thread, _ := strings.Cut(id, ".")
	return Ref{Project: project, Thread: thread}
}

// Check refuses names that could not stand in a subject.
func (r Ref) Check() *Refusal {
	return firstOf(CheckName("project", r.Project), CheckName("thread", r.Thread))
}

// CheckName refuses a name that could not stand in a subject. What says whose
// name it is.
func CheckName(what, name string) *Refusal {
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
	}
	if name == "" || len(name) > MaxName || strings.ContainsFunc(name, foreign) {
		return Refuse(CodeInvalid, "%q is no %s name: use 1 to %d of the letters A to Z, digits, _ and -",
			Abridge(name, MaxName+8), what, MaxName)
	}
	return nil
}

// checkLabel refuses free text that is too long, or more than a plain line.
func checkLabel(field, label string) *Refusal {
	switch {
	case len(label) > MaxLabel:
		return Refuse(CodeTooLarge, "%s has %d bytes: use at most %d", field, len(label), MaxLabel)
	case strings.ContainsFunc(label, unicode.IsControl):
		return Refuse(CodeInvalid, "%s has a line break or a control character: use one plain line", field)
	}
	return nil
}

// Abridge returns text if it fits in size bytes, and otherwise as much of its
// beginning as fits together with an ellipsis.
func Abridge(text string, size int) string {
	const ellipsis = "…"
	if len(text) <= size {
		return text
	}
	end := max(size-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}
