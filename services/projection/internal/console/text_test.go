package console

import (
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMarkdownKeepsAnAgentsMarkupAsText(t *testing.T) {
	for source, want := range map[string]string{
		"**bold** `a<b`":                   "<p><strong>bold</strong> <code>a&lt;b</code></p>\n",
		"<script>alert(1)</script>":        "<p>&lt;script&gt;alert(1)&lt;/script&gt;</p>\n",
		"a <img src=x> b":                  "<p>a &lt;img src=x&gt; b</p>\n",
		"[x](javascript:alert(1))":         "<p><span title=\"javascript:alert(1)\">x</span></p>\n",
		"[x](/auth/link)":                  "<p><span title=\"/auth/link\">x</span></p>\n",
		"a\u202eb &#x202e; \x1b[2J":        "<p>a⟨U+202E⟩b ⟨U+202E⟩ ⟨U+001B⟩[2J</p>\n",
		"![x](https://example.com/?a=\"b)": "<p><a href=\"https://example.com/?a=&#34;b\" title=\"https://example.com/?a=&#34;b\" target=\"_blank\" rel=\"noopener noreferrer\">x</a></p>\n",
	} {
		assert.EqualValues(t, want, markdown(source), source)
	}
}

func TestACommandShowsEveryCharacter(t *testing.T) {
	assert.EqualValues(t, `ls<mark class="unseen">U+00A0</mark>&lt;a<mark class="unseen">U+200D</mark><mark class="unseen">U+000D</mark>`+"\n", exact("ls\u00a0<a\u200d\r\n"))
}

func FuzzMarkdown(f *testing.F) {
	for _, seed := range []string{"<div onclick=x>\n", "|a|\n|:-|\n|<b>|", "<https://a\"b>", "```\"><x\ny\n```", "[a][b]\n\n[b]: data:x"} {
		f.Add(seed)
	}
	tags := regexp.MustCompile(`</?(p|a|span|em|strong|del|code|pre|br|hr|h[1-6]|[uo]l|li|blockquote|table|thead|tbody|t[rhd])( (href|title|target|rel|class|align|start)="[^"<>]*")*>`)
	f.Fuzz(func(t *testing.T, source string) {
		out := string(markdown(source))
		require.NotContains(t, tags.ReplaceAllString(out, ""), "<")
		require.False(t, strings.ContainsFunc(out, func(r rune) bool { return unicode.Is(unicode.Bidi_Control, r) }))
	})
}
