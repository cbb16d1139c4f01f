package config

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// value is a part of the file that knows where it stands.
type value struct {
	node *yaml.Node
	// path is like agents.mine.command[0]. It is empty for the whole file.
	path string
	line int
}

// reader checks a value and stores it. Readers nest as the file does, so a new
// key needs only its own rule, and errorf gives its errors their place.
type reader func(value) error

// then applies a further check to a value that has been read.
func (read reader) then(check reader) reader {
	return func(v value) error {
		if err := read(v); err != nil {
			return err
		}
		return check(v)
	}
}

// keys are what a section may hold.
type keys map[string]reader

func (v value) errorf(format string, args ...any) error {
	place := fmt.Sprintf("line %d", v.line)
	if v.path != "" {
		place += ": " + v.path
	}
	return fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...))
}

// mismatch refuses a value that is not what is wanted.
func (v value) mismatch(want string) error {
	found := fmt.Sprintf("%q", contracts.Abridge(v.node.Value, contracts.MaxName))
	switch v.node.Kind {
	case yaml.MappingNode:
		found = "`key: value` pairs"
	case yaml.SequenceNode:
		found = "a list"
	default:
	}
	return v.errorf("found %s: give %s", found, want)
}

// section reads a mapping with fixed keys. A key with no value keeps its default.
func (v value) section(known keys) error {
	return v.entries(func(key string, entry value) error {
		read, ok := known[key]
		switch {
		case !ok:
			return entry.unknownKey(known)
		case isNull(entry.node):
			return nil
		}
		return read(entry)
	})
}

func (v value) unknownKey(known keys) error {
	return v.errorf("unknown key: use one of %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
}

// entries reads a mapping in the order of the file.
func (v value) entries(read func(key string, entry value) error) error {
	pairs, err := v.pairs(nil)
	if err != nil {
		return err
	}
	for _, p := range pairs {
		if err := read(p.key, p.value); err != nil {
			return err
		}
	}
	return nil
}

type pair struct {
	key string
	value
}

// pairs lists a mapping's own entries, and then those that it takes from others
// with <<. Within are the mappings that are taking from this one.
func (v value) pairs(within []*yaml.Node) ([]pair, error) {
	switch {
	case isNull(v.node):
		return nil, nil
	case v.node.Kind != yaml.MappingNode:
		return nil, v.mismatch("`key: value` pairs, with a plain space after each colon")
	case slices.Contains(within, v.node):
		return nil, v.errorf("this merges itself: remove the <<")
	}
	var pairs []pair
	var sources []*yaml.Node
	lines := map[string]int{}
	for both := range slices.Chunk(v.node.Content, 2) {
		key, node := resolve(both[0]), resolve(both[1])
		entry := value{node: node, path: v.below(key.Value), line: both[0].Line}
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return nil, value{node: key, path: v.path, line: entry.line}.mismatch("a plain word as the key")
		case repeated:
			return nil, entry.errorf("duplicate key, first set on line %d: keep one of the two", first)
		case key.Tag != "!!merge":
			pairs = append(pairs, pair{key.Value, entry})
		case node.Kind == yaml.SequenceNode:
			sources = node.Content
		default:
			sources = both[1:]
		}
		lines[key.Value] = entry.line
	}
	for _, source := range sources {
		merged, err := value{node: resolve(source), path: v.path, line: source.Line}.pairs(append(within, v.node))
		if err != nil {
			return nil, err
		}
		for _, p := range merged {
			if _, set := lines[p.key]; !set {
				pairs, lines[p.key] = append(pairs, p), p.line
			}
		}
	}
	return pairs, nil
}

// below returns the path of a key, which is quoted unless it is a plain name.
func (v value) below(key string) string {
	if contracts.CheckName("key", key) != nil {
		key = fmt.Sprintf("%q", contracts.Abridge(key, contracts.MaxName))
	}
	if v.path == "" {
		return key
	}
	return v.path + "." + key
}

// list reads each item with the reader that item makes. The example shows the
// form to whoever gave no list.
func list[T any](to *[]T, example string, item func(*T) reader) reader {
	return func(v value) error {
		if v.node.Kind != yaml.SequenceNode {
			return v.mismatch("a list, such as " + example)
		}
		*to = make([]T, len(v.node.Content))
		for i, node := range v.node.Content {
			entry := value{node: resolve(node), path: fmt.Sprintf("%s[%d]", v.path, i), line: node.Line}
			if err := item(&(*to)[i])(entry); err != nil {
				return err
			}
		}
		return nil
	}
}

// distinct is a list whose items may not clash with an earlier one. The complaint has a %d for that one's line.
func distinct[T any](to *[]T, example string, read func(*T, value) error,
	clash func(earlier, later T) bool, complaint string,
) reader {
	var lines []int
	return list(to, example, func(item *T) reader {
		return func(v value) error {
			if err := read(item, v); err != nil {
				return err
			}
			for i, line := range lines {
				if clash((*to)[i], *item) {
					return v.errorf(complaint, line)
				}
			}
			lines = append(lines, v.line)
			return nil
		}
	})
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// word returns a scalar in lower case, without the space around it. It is empty
// for a list or a mapping.
func (v value) word() string { return strings.ToLower(strings.TrimSpace(v.node.Value)) }

// text takes a scalar as it was typed, so that 1.10, 007 and no stay what they are.
func text(to *string) reader {
	return func(v value) error {
		switch {
		case v.node.Kind != yaml.ScalarNode:
			return v.mismatch("text, in quotes if it has brackets or a colon")
		case strings.ContainsRune(v.node.Value, 0):
			return v.mismatch("text without a NUL character")
		}
		*to = v.node.Value
		return nil
	}
}

// name reads the name of a node or a pool. An empty one keeps the default.
func name(to *string, what string) reader {
	return func(v value) error {
		var typed string
		if err := text(&typed)(v); err != nil || typed == "" {
			return err
		}
		*to = strings.TrimSpace(typed)
		return v.checkName(what, *to)
	}
}

func (v value) checkName(what, name string) error {
	if no := contracts.CheckName(what, name); no != nil {
		return v.errorf("%s", no.Detail)
	}
	return nil
}

func variable(to *string) reader {
	return text(to).then(func(v value) error { return v.checkVariable(*to) })
}

func (v value) checkVariable(name string) error {
	if name == "" || strings.ContainsAny(name, "=$* \t\r\n\x00") {
		return v.errorf("%q is no variable name: give the name alone, such as MY_API_KEY",
			contracts.Abridge(name, contracts.MaxName))
	}
	return nil
}

// oneOf accepts a choice in any case. An empty one keeps the default.
func oneOf(to *string, choices ...string) reader {
	return func(v value) error {
		switch {
		case slices.Contains(choices, v.word()):
			*to = v.word()
		case v.node.Kind != yaml.ScalarNode || v.word() != "":
			return v.mismatch("one of " + strings.Join(choices, ", "))
		}
		return nil
	}
}

func boolean(to *bool) reader {
	return func(v value) error {
		switch v.word() {
		case "true", "yes", "on":
			*to = true
		case "false", "no", "off":
			*to = false
		default:
			return v.mismatch("true or false")
		}
		return nil
	}
}

const unbounded = math.MaxInt

func number(to *int, least, most int) reader {
	want := "a whole number from " + strconv.Itoa(least) + " to " + strconv.Itoa(most)
	if most == unbounded {
		want = "a whole number from " + strconv.Itoa(least) + " up"
	}
	return func(v value) error {
		n, err := strconv.Atoi(v.word())
		if err != nil || n < least || n > most {
			return v.mismatch(want)
		}
		*to = n
		return nil
	}
}

func duration(to *time.Duration, least time.Duration) reader {
	return func(v value) error {
		d, ok := parseDuration(v.word())
		switch {
		case !ok:
			return v.mismatch("a duration with a unit, such as 500ms, 30s, 10m, 1h30m or 7d")
		case d < least:
			return v.mismatch("a duration of at least " + least.String())
		}
		*to = d
		return nil
	}
}

var (
	leadingDays = regexp.MustCompile(`^([\d.]+)d(\d.*)?$`)
	// A space may follow a number or a unit, but not split a number.
	unitSpace = regexp.MustCompile(` *([a-zµ]+) *`)
)

// parseDuration adds days to Go's durations.
func parseDuration(typed string) (time.Duration, bool) {
	typed = unitSpace.ReplaceAllString(typed, "$1")
	parts := leadingDays.FindStringSubmatch(typed)
	if parts == nil {
		d, err := time.ParseDuration(typed)
		return d, err == nil
	}
	days, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, false
	}
	d, err := time.ParseDuration(strconv.FormatFloat(24*days, 'f', -1, 64) + "h" + parts[2])
	return d, err == nil
}

// folder reads an absolute path, in which a leading ~ is the user's home.
func folder(to *string) reader {
	return func(v value) error {
		var path string
		if err := text(&path)(v); err != nil {
			return err
		}
		if path == "~" || strings.HasPrefix(path, "~/") {
			home, err := os.UserHomeDir()
			if err != nil {
				return v.errorf("~ cannot be expanded (%v): give an absolute path", err)
			}
			path = home + path[1:]
		}
		if !filepath.IsAbs(path) {
			return v.mismatch("an absolute path, or one that starts with ~/")
		}
		*to = filepath.Clean(path)
		return nil
	}
}

func amount(to *float64) reader {
	return func(v value) error {
		n, err := strconv.ParseFloat(v.word(), 64)
		if err != nil || !(n >= 0 && n < math.MaxFloat64) {
			return v.mismatch("a number from 0 up, such as 12.50, without a currency")
		}
		*to = n
		return nil
	}
}

func trimmed(to *string) reader {
	return func(v value) error {
		err := text(to)(v)
		*to = strings.TrimSpace(*to)
		return err
	}
}

// Size is a number of bytes.
type Size int64

// MarshalYAML writes the size in a form that Load reads.
func (s Size) MarshalYAML() (any, error) {
	return strconv.FormatFloat(float64(s)/(1<<10), 'f', -1, 64) + "KiB", nil
}

var sizeWithUnit = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([kmgt])i?b$`)

// size takes KB, MB and so on for powers of 1024, as nats-server does, so that a
// figure can be copied from its configuration.
func size(to *Size) reader {
	return func(v value) error {
		if v.word() == "0" {
			*to = 0
			return nil
		}
		if parts := sizeWithUnit.FindStringSubmatch(v.word()); parts != nil {
			n, _ := strconv.ParseFloat(parts[1], 64) // Too many digits give infinity.
			n = math.Ceil(math.Ldexp(n, 10*(1+strings.Index("kmgt", parts[2]))))
			if n < math.MaxInt64 {
				*to = Size(n)
				return nil
			}
		}
		return v.mismatch("a size with a unit, such as 512MiB or 10GB, or 0 for no limit")
	}
}
