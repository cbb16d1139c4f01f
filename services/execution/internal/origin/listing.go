package origin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/git"
)

// listing is what a source says that it has.
type listing struct {
	// ids has the object of each ref, and of HEAD unless that is unborn.
	ids map[string]string
	// head is the branch that HEAD is on, if any.
	head string
	// format is empty if the source gave no sign of it.
	format string
}

// parseListing reads what git ls-remote --symref printed.
func parseListing(text string) listing {
	l := listing{ids: map[string]string{}}
	for line := range strings.SplitSeq(text, "\n") {
		value, name, _ := strings.Cut(line, "\t")
		branch, isSymbolic := strings.CutPrefix(value, "ref: refs/heads/")
		switch {
		case isSymbolic && name == "HEAD":
			l.head = branch
		case git.IsID(value) && !strings.HasSuffix(name, "^{}"):
			l.ids[name], l.format = value, git.FormatOf(value)
		}
	}
	return l
}

func (l listing) branches() (names []string) {
	for _, ref := range slices.Sorted(maps.Keys(l.ids)) {
		if name, isBranch := strings.CutPrefix(ref, "refs/heads/"); isBranch {
			names = append(names, name)
		}
	}
	return names
}

func (l listing) isEmpty() bool { return l.ids["HEAD"] == "" && len(l.branches()) == 0 }

// guessHead is for a bundle, which does not say what branch HEAD was on, and may
// have no HEAD.
func (l listing) guessHead() string {
	branches := l.branches()
	if l.ids["HEAD"] == "" && len(branches) == 1 {
		return branches[0]
	}
	for _, name := range append([]string{"main", "master"}, branches...) {
		if id := l.ids["refs/heads/"+name]; id != "" && id == l.ids["HEAD"] {
			return name
		}
	}
	return ""
}

// lookUp returns the object that git fetch would take a name for, or nothing.
func (l listing) lookUp(name string) string {
	if git.IsID(name) {
		return name
	}
	return cmp.Or(l.ids[name], l.ids["refs/"+name], l.ids["refs/tags/"+name], l.ids["refs/heads/"+name],
		l.ids["refs/remotes/"+name], l.ids["refs/remotes/"+name+"/HEAD"])
}
