package policy

import (
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// word is what is known of a shell word before the command runs. The zero word
// could be anything.
type word struct {
	// text has no quoting, and has expansions as they were typed.
	text string
	// exact says that the program gets text and nothing else.
	exact bool
	// prefix is how the word is sure to begin.
	prefix string
	// many says that it may become several words, or none.
	many bool
}

func (w word) is(text string) bool { return w.exact && w.text == text }

func (w word) mayBe(text string) bool { return !w.exact && strings.HasPrefix(text, w.prefix) }

func join(words []word) word {
	texts, exact := make([]string, len(words)), true
	for i, w := range words {
		texts[i], exact = w.text, exact && w.exact
	}
	return word{text: strings.Join(texts, " "), exact: exact}
}

var (
	// wildcard finds globs and brace lists in a word's unquoted characters.
	wildcard = regexp.MustCompile(`(?s)[*?]|\[.*\]|\{.*(,|\.\.).*\}`)
	// oddEscape finds what shells decode in $'…' and the library does not.
	oddEscape = regexp.MustCompile(`\\(c|x\{)`)
)

// speller puts a word together.
type speller struct {
	source string
	text   []byte
	// bare is text with all but the unquoted characters blanked.
	bare []byte
	// known is the length of the text before the first expansion, or -1.
	known int
	many  bool
}

func spell(source string, w *syntax.Word) word {
	s := speller{source: source, known: -1}
	if w != nil {
		for _, part := range w.Parts {
			s.add(part, false)
		}
	}
	if at := wildcard.FindIndex(s.bare); at != nil {
		s.unknownFrom(at[0])
		s.many = true
	}
	// zsh expands a leading = to a program's path.
	if len(s.bare) > 0 && s.bare[0] == '~' || len(s.bare) > 1 && s.bare[0] == '=' && s.bare[1] != '=' {
		s.unknownFrom(0)
	}
	text := string(s.text)
	if s.known < 0 {
		return word{text: text, exact: true, prefix: text}
	}
	return word{text: text, prefix: text[:s.known], many: s.many}
}

func (s *speller) add(part syntax.WordPart, quoted bool) {
	switch part := part.(type) {
	case *syntax.Lit:
		s.unescape(part.Value, quoted)
	case *syntax.SglQuoted:
		text, err := expand.Literal(&expand.Config{}, &syntax.Word{Parts: []syntax.WordPart{part}})
		if err != nil || part.Dollar && oddEscape.MatchString(part.Value) {
			s.unknownFrom(len(s.text))
		}
		s.quote(text)
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			s.add(inner, true)
		}
	default:
		typed := excerpt(s.source, part)
		s.unknownFrom(len(s.text))
		if !quoted || strings.HasPrefix(typed, "$@") || strings.HasPrefix(typed, "${") && strings.Contains(typed, "@") {
			// The words after the first share no prefix with it.
			s.known, s.many = 0, true
		}
		s.quote(typed)
	}
}

func (s *speller) unescape(text string, quoted bool) {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("$`\"\\", text[i+1]) >= 0):
			i++
			s.quote(text[i : i+1])
		case quoted:
			s.quote(text[i : i+1])
		default:
			s.text, s.bare = append(s.text, text[i]), append(s.bare, text[i])
		}
	}
}

func (s *speller) quote(text string) {
	s.text = append(s.text, text...)
	s.bare = append(s.bare, strings.Repeat("_", len(text))...)
}

func (s *speller) unknownFrom(at int) {
	if s.known < 0 || at < s.known {
		s.known = at
	}
}

// excerpt returns the start of a node as it was typed. Taking all of it would
// copy nested substitutions once for each level.
func excerpt(source string, node syntax.Node) string {
	end := min(int(node.End().Offset()), len(source))
	start := min(int(node.Pos().Offset()), end)
	return source[start:min(end, start+2*maxText)]
}
