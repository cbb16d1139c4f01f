package origin

import (
	"iter"
	"strings"
)

// eachSetting yields the keys and values that git config --list -z printed.
func eachSetting(listing string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for setting := range strings.SplitSeq(listing, "\x00") {
			key, value, hasValue := strings.Cut(setting, "\n")
			if !hasValue {
				value = "true"
			}
			if key != "" && !yield(key, value) {
				return
			}
		}
	}
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote writes text as a value or a subsection's name in a configuration file, or
// as one of a list of paths.
func quote(text string) string { return `"` + escapes.Replace(text) + `"` }
