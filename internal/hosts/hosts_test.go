package hosts_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/hosts"
)

func TestEqualHostsAreSpelledAlike(t *testing.T) {
	for want, spellings := range map[string][]string{
		"example.com":           {"EXAMPLE.Com", "example.com.", "example.com.:443", "example.com:80", "ｅxample。com。"},
		"example.com:8080":      {"Example.com.:08080"},
		"xn--bcher-kva.example": {"bücher.example", "BÜCHER.example", "bu\u0308cher.example", "XN--BCHER-KVA.example"},
		"_a.r3--b.example":      {},
		"localhost":             {"LocalHost."},
		"10.0.0.5":              {"10.0.0.5:443", "::ffff:10.0.0.5", "[::ffff:a00:5]:80"},
		"2001:db8::1":           {"[2001:DB8:0::1]", "[2001:db8::1]:443"},
		"[2001:db8::1]:22":      {"[2001:0db8::0001]:22"},
	} {
		for _, text := range append(spellings, want) {
			h, err := hosts.Parse(text)
			assert.NoError(t, err, text)
			assert.Equal(t, want, h.String(), text)
		}
	}
}

func TestWhatIsNoHostIsRefused(t *testing.T) {
	for _, text := range []string{
		"", ".", ":443", "a..com", ".a.com", "a.com..", "a.com.。", "a b.com", " a.com", "a.com\n", "a\xff.com",
		"evil.com\x00.example.com", "example.com\x00", "a%00.com", "me@a.com", `a.com\b`, "a.com#b", "a.com／b",
		"https://a.com", "a.com/", "a.com:443/b", "10.0.0.0/8", "*.a.com", "xn--a.com",
		strings.Repeat("a", 64) + ".com", strings.Repeat("a.", 126) + "com",
		// A resolver would take these for addresses.
		"2130706433", "127.1", "0x7f.1", "0x7f000001", "0177.0.0.1", "127.0.0.0x1", "127.0.0.1.", "１２７.０.０.１", "1.2.3.256",
		"fe80::1%eth0", "[fe80::1%eth0]:80", "[::1", "::1]", "[[::1]]", "[a.com]", "[a.com]:80", "a.com]",
		"a.com:", "a.com:0", "a.com:65536", "a.com:-1", "a.com:+80", "a.com:https", "a.com:80:80",
	} {
		h, err := hosts.Parse(text)
		assert.Error(t, err, "%q is %q", text, h)
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ pattern, matches, byName, not string }{
		{"example.com", "example.com EXAMPLE.com.:80", "example.com:22", "a.example.com example.com.evil.com"},
		{"*.example.com", "a.example.com a.b.example.com", "a.example.com:22", "example.com badexample.com"},
		{"*.example.com:22", "a.example.com:22", "a.example.com a.example.com:23", "example.com:22"},
		{"*.xn--bcher-kva.example", "a.bücher.example", "", "a.bucher.example"},
		{"[::1]:22", "[0::1]:22", "::1", "127.0.0.1:22"},
		{"*", "a.com a.com:22 10.0.0.5", "", ""},
	} {
		p, err := hosts.ParsePattern(c.pattern)
		require.NoError(t, err)
		assert.Equal(t, c.pattern, p.String())
		for i, texts := range []string{c.matches, c.byName, c.not} {
			for text := range strings.FieldsSeq(texts) {
				h, err := hosts.Parse(text)
				require.NoError(t, err)
				assert.Equal(t, []bool{i == 0, i <= 1}, []bool{p.Matches(h), p.MatchesName(h)}, "%s and %s", c.pattern, text)
			}
		}
	}
}

func TestABadPatternMatchesNothing(t *testing.T) {
	for _, text := range []string{"", "*.", "**", "*example.com", "a.*.com", "*.*.com", "*:22", "*.10.0.0.5", "*.a b", "*.a.com:0"} {
		p, err := hosts.ParsePattern(text)
		assert.Error(t, err, text)
		assert.False(t, p.Matches(hosts.Host{Name: "b.a.com"}) || p.MatchesName(hosts.Host{Name: "b.a.com"}), text)
	}
}
