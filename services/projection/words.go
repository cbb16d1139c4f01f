package projection

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/belay-run/belay/contracts"
)

// inWord reports whether r joins its neighbours in a word.
func inWord(r rune) bool {
	return (unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r)) && !standsAlone(r)
}

// standsAlone reports whether r is of a script that has no spaces between its words.
func standsAlone(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)
}

// words yields each word of a text, without case and accents, and where it begins.
func words(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(text); {
			r, size := utf8.DecodeRuneInString(text[at:])
			if inWord(r) {
				size = len(text[at:]) - len(strings.TrimLeftFunc(text[at:], inWord))
			}
			if inWord(r) || standsAlone(r) {
				if word := plain(text[at : at+size]); word != "" && !yield(at, word) {
					return
				}
			}
			at += size
		}
	}
}

func plain(word string) string {
	return strings.Map(func(r rune) rune {
		if r >= '\u0300' && r <= '\u036f' { // The combining accents.
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFD.String(word))
}

// scope begins every term of a project. Projects thus share no entry of the index,
// and a search does no work for the matches of another.
func scope(project string) string {
	sum := sha256.Sum256([]byte(project))
	return hex.EncodeToString(sum[:6])
}

// terms is a text as the index takes it.
func terms(project, text string) string {
	var all strings.Builder
	prefix := " " + scope(project)
	for _, word := range words(text) {
		all.WriteString(prefix)
		all.WriteString(word)
	}
	return all.String()
}

// wanted are the words of a search. The last may be unfinished. The others are sorted,
// and each is there once, or the index would be read again for every repeat.
type wanted []string

func wantedIn(text string) (w wanted) {
	for _, word := range words(text) {
		w = append(w, word)
	}
	if len(w) == 0 {
		return nil
	}
	finished, last := w[:len(w)-1], w[len(w)-1]
	slices.Sort(finished)
	return append(slices.Compact(finished), last)
}

// split returns the start of an expression in FTS5's syntax, of which a word can
// hold none, and the term that is left to complete.
func (w wanted) split(project string) (finished, unfinished string) {
	var all strings.Builder
	prefix := scope(project)
	for _, word := range w[:len(w)-1] {
		all.WriteString(`"` + prefix + word + `" AND `)
	}
	return all.String(), prefix + w[len(w)-1]
}

// find reports whether a text has all the words, and where the first of them is.
func (w wanted) find(text string) (first int, all bool) {
	first, found, last := len(text), make([]bool, len(w)), len(w)-1
	for at, word := range words(text) {
		if i, is := slices.BinarySearch(w[:last], word); is {
			first, found[i] = min(first, at), true
		}
		if strings.HasPrefix(word, w[last]) {
			first, found[last] = min(first, at), true
		}
		if found[last] && !slices.Contains(found, false) {
			return first, true
		}
	}
	return 0, false
}

// excerpt is one line of the text around a place in it.
func excerpt(text string, at int) string {
	const lead, size = 60, 240
	if at > lead {
		_, before, _ := strings.Cut(text[at-lead:at], " ")
		text = "…" + before + text[at:]
	}
	return strings.Join(strings.FieldsFunc(contracts.Abridge(text, size), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r)
	}), " ")
}
