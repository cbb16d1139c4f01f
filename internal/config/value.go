package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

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
			if err := item(&(*to)[i])(value{node: resolve(node), path: fmt.Sprintf("%s[%d]", v.path, i), line: node.Line}); err != nil {
				return err
			}
		}
		return nil
	}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
