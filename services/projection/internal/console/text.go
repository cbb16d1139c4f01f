package console

import (
	"fmt"
	"html"
	"html/template"
	"strings"
	"unicode"
)

// unseen reports whether r could hide or reorder text, or pass for a space.
func unseen(r rune) bool {
	return r != '\n' && r != '\t' && r != ' ' &&
		unicode.In(r, unicode.Cc, unicode.Cf, unicode.Z, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// unseenInProse lets through what emoji, Persian and French cannot do without.
func unseenInProse(r rune) bool {
	return unseen(r) && !strings.ContainsRune("\u200c\u200d\ufe0e\ufe0f\u00a0\u202f\u3000", r)
}

func spell(text string, hidden func(rune) bool, format string) string {
	var out strings.Builder
	for _, r := range text {
		if hidden(r) {
			fmt.Fprintf(&out, format, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// exact shows every character of a command, a path or a diff for what it is.
func exact(text string) template.HTML {
	return template.HTML(spell(html.EscapeString(text), unseen, `<mark class="unseen">%U</mark>`)) //nolint:gosec // It has just been escaped.
}

// plain is for words, also where no markup can go.
func plain(text string) string {
	return spell(strings.ReplaceAll(text, "\r\n", "\n"), unseenInProse, "⟨%U⟩")
}
