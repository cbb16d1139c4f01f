package contracts

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The library that checks schemas cannot be interrupted, and a few kilobytes can keep
// it busy for minutes. So its work is reckoned before it begins.

// allowance is what schemas may still cost to compile.
type allowance struct{ subschemas, patterns int }

func newAllowance() *allowance { return &allowance{MaxToolSubschemas, MaxPatterns} }

// subschemasIn counts all that could be a schema.
func subschemasIn(node any) (n int) {
	switch node := node.(type) {
	case bool:
		return 1
	case []any:
		for _, item := range node {
			n += subschemasIn(item)
		}
	case map[string]any:
		n = 1
		for _, item := range node {
			n += subschemasIn(item)
		}
	}
	return n
}

// pattern is a regular expression, with its length when its repeats are written out.
type pattern struct {
	*regexp.Regexp
	size int
}

var (
	errPatterns  = fmt.Errorf("the patterns pass %d characters with their repeats written out: use maxLength in place of {n}", MaxPatterns)
	foldsUnicode = regexp.MustCompile(`(?s)\(\?[a-zA-Z-]*i.*(?:[^[:ascii:]]|\\x\{)`)
)

// engine compiles each pattern once, at the cost of the allowance.
func (a *allowance) engine() jsonschema.RegexpEngine {
	known := map[string]*pattern{}
	return func(text string) (jsonschema.Regexp, error) {
		if p := known[text]; p != nil {
			return p, nil
		}
		// Even to parse these, the library goes through a table, or all of a range.
		a.patterns -= 100 * (strings.Count(text, `\p`) + strings.Count(text, `\P`))
		if foldsUnicode.MatchString(text) {
			a.patterns -= 5000 * strings.Count(text, "-")
		}
		if a.patterns -= len(text); a.patterns < 0 {
			return nil, errPatterns
		}
		parsed, err := syntax.Parse(text, syntax.Perl)
		if err != nil {
			return nil, err
		}
		p := &pattern{size: sizeOf(parsed)}
		if a.patterns -= max(p.size-len(text), 0); a.patterns < 0 {
			return nil, errPatterns
		}
		if p.Regexp, err = regexp.Compile(text); err != nil {
			return nil, err
		}
		known[text] = p
		return p, nil
	}
}

func sizeOf(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)/64
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += sizeOf(sub) * max(1, re.Min, re.Max)
	}
	return size
}

// effort is what a check may still cost. Its unit is one character of a text against
// one of a pattern.
type effort int

// stepEffort is the cost of one part of a value against one subschema.
const stepEffort = 100

// spend takes the most that checking v against s can cost, which is when every
// alternative is tried. It gives up once nothing is left.
func (e *effort) spend(s *jsonschema.Schema, v any, depth int) {
	if s == nil || *e < 0 {
		return
	}
	*e -= effort(stepEffort + 2*depth + len(s.Required) + comparing(s, v)) // An error holds its whole path.
	for _, inner := range slices.Concat(s.AllOf, s.AnyOf, s.OneOf, []*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else}) {
		e.spend(inner, v, depth)
	}
	switch v := v.(type) {
	case string:
		if *e -= effort(len(v) / 4); s.Format != nil {
			*e -= effort(4 * len(v))
		}
		e.match(s.Pattern, v)
	case []any:
		e.spendOnItems(s, v, depth)
	case map[string]any:
		e.spendOnFields(s, v, depth)
	}
}

func (e *effort) match(re jsonschema.Regexp, text string) {
	if p, ok := re.(*pattern); ok {
		*e -= effort(p.size * (len(text) + 1))
	}
}

func (e *effort) spendOnItems(s *jsonschema.Schema, items []any, depth int) {
	tuple, _ := s.Items.([]*jsonschema.Schema)
	if tuple == nil {
		tuple = s.PrefixItems
	}
	for i, item := range items {
		if *e--; i < len(tuple) {
			e.spend(tuple[i], item, depth+1)
		}
		for _, inner := range []any{s.Items, s.Items2020, s.AdditionalItems, s.Contains, s.UnevaluatedItems} {
			e.spend(schemaIn(inner), item, depth+1)
		}
	}
}

func (e *effort) spendOnFields(s *jsonschema.Schema, fields map[string]any, depth int) {
	for name, names := range s.DependentRequired {
		*e -= effort(len(name) + len(names))
	}
	for _, inner := range s.DependentSchemas {
		e.spend(inner, fields, depth)
	}
	for _, inner := range s.Dependencies {
		names, _ := inner.([]string)
		*e -= effort(1 + len(names))
		e.spend(schemaIn(inner), fields, depth)
	}
	for name, field := range fields {
		if *e -= 4; *e < 0 {
			return
		}
		e.spend(s.PropertyNames, name, depth+1)
		for re, inner := range s.PatternProperties {
			e.match(re, name)
			e.spend(inner, field, depth+1)
		}
		if inner := s.Properties[name]; inner != nil {
			e.spend(inner, field, depth+1)
			continue
		}
		e.spend(schemaIn(s.AdditionalProperties), field, depth+1)
		e.spend(s.UnevaluatedProperties, field, depth+1)
	}
}

// schemaIn is nil for a keyword that has a list, true or false in the place of a schema.
func schemaIn(keyword any) *jsonschema.Schema {
	s, _ := keyword.(*jsonschema.Schema)
	return s
}

// comparing is the cost of enum, const and uniqueItems. The library compares numbers
// as fractions of any size, which makes all but a string dear.
func comparing(s *jsonschema.Schema, v any) int {
	times := 0
	if s.Enum != nil {
		times = len(s.Enum.Values)
	}
	if s.Const != nil {
		times++
	}
	if items, isList := v.([]any); isList && s.UniqueItems {
		if times++; len(items) <= 20 { // It compares each pair of a short list.
			times += len(items) / 2
		}
	}
	if _, isText := v.(string); isText || times == 0 {
		return times
	}
	return times * partsOf(v) * stepEffort / 2
}

func partsOf(node any) int {
	parts := 1
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			parts += partsOf(item)
		}
	case map[string]any:
		for _, item := range node {
			parts += partsOf(item)
		}
	}
	return parts
}
