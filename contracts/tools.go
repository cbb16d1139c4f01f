package contracts

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// AskPerson is the tool with which any agent can put a question to people.
const AskPerson = "ask_person"

// ownTools are those that Belay offers every agent.
var ownTools = []string{AskPerson, "start_task", "check_task", "wait_task", "message_task", "stop_task"}

// Tool is a tool that the thread's client executes. A call of it becomes a
// request, whose answer is the result. A schema has at most MaxInline. It may refer to its own
// `$defs` or `definitions`, without recursion, and its patterns are Go's, without lookahead.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// InputSchema is a JSON Schema of type object. By default, any object will do.
	InputSchema Value `json:"input_schema,omitempty"`
	// OutputSchema is a JSON Schema that the answer must match.
	OutputSchema Value `json:"output_schema,omitempty"`
}

func checkTools(tools []Tool) *Refusal {
	// Models take 64 characters, and agents put the server's name in front.
	const longestName = 48
	names, size, left := slices.Clone(ownTools), 0, newCompileBudget()
	for _, tool := range tools {
		size += len(tool.Description) + len(tool.InputSchema) + len(tool.OutputSchema)
		switch no := CheckName("tool", tool.Name); {
		case no != nil:
			return no
		case len(tool.Name) > longestName:
			return Refuse(CodeTooLarge, "the name of tool %s is too long: use at most %d characters", tool.Name, longestName)
		case slices.Contains(names, tool.Name):
			return Refuse(CodeInvalid, "the thread has a tool named %s already: choose another name", tool.Name)
		case len(names)-len(ownTools) >= MaxTools || size > MaxToolBytes:
			return Refuse(CodeTooLarge, "a thread has at most %d tools, of %d KiB together", MaxTools, MaxToolBytes>>10)
		}
		if no := tool.checkSchemas(left); no != nil {
			return no
		}
		names = append(names, tool.Name)
	}
	return nil
}

func (t Tool) checkSchemas(left *compileBudget) *Refusal {
	if t.InputSchema != "" && string(jsonField(t.InputSchema.text(), "type")) != `"object"` {
		return Refuse(CodeInvalid, `the input_schema of tool %s must have "type": "object"`, t.Name)
	}
	for i, schema := range []Value{t.InputSchema, t.OutputSchema} {
		if schema == "" {
			continue
		}
		if err := left.admit(schema); err != nil {
			field := []string{"input_schema", "output_schema"}[i]
			return Refuse(CodeInvalid, "the %s of tool %s is no usable JSON Schema: %v", field, t.Name, err)
		}
	}
	return nil
}

// schemaWeight bounds the parts of a schema, with its references written out.
const schemaWeight = 10_000

// CheckSchema reports why a value cannot serve as a JSON Schema. Belay takes
// references only into the schema's own $defs or definitions, and no recursion.
func CheckSchema(schema Value) error { return newCompileBudget().admit(schema) }

// admit holds a new schema to the limits.
func (b *compileBudget) admit(schema Value) error {
	doc, err := readSchema(schema)
	if err != nil {
		return err
	}
	n := subschemasIn(doc)
	b.subschemas -= n
	if n > MaxSubschemas || b.subschemas < 0 {
		return fmt.Errorf("it has too many subschemas: use at most %d in one schema, and %d in a thread's tools",
			MaxSubschemas, MaxToolSubschemas)
	}
	if _, err = b.compile(doc); b.patterns < 0 {
		return errPatterns
	}
	return err
}

// Check reports how v fails to match a JSON Schema. An absent schema takes anything.
func (v Value) Check(schema Value) error {
	if schema == "" {
		return nil
	}
	doc, err := readSchema(schema)
	if err != nil {
		return err
	}
	// The schema has been admitted, perhaps under the limits of an earlier release.
	b := &compileBudget{patterns: math.MaxInt}
	compiled, err := b.compile(doc)
	if err != nil {
		return err
	}
	b.patterns = MaxPatterns // For those in the value, under "format": "regex".
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(string(v.text())))
	if err != nil {
		return err
	}
	left := checkBudget(MaxCheckSteps * stepCost)
	left.spend(compiled, instance, 0)
	if left < 0 {
		return fmt.Errorf("checking it against the schema could take more than %d steps: "+
			"give a smaller value, or use a simpler schema", MaxCheckSteps)
	}
	return faults(compiled.Validate(instance))
}

func readSchema(schema Value) (doc any, err error) {
	if len(schema) > MaxInline {
		return nil, fmt.Errorf("it is larger than %d KiB", MaxInline>>10)
	}
	if doc, err = jsonschema.UnmarshalJSON(strings.NewReader(string(schema.text()))); err != nil {
		return nil, err
	}
	return doc, weigh(doc, doc, new(schemaWeight))
}

func (b *compileBudget) compile(doc any) (*jsonschema.Schema, error) {
	const location = "belay:///schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // By default it would read files.
	compiler.UseRegexpEngine(b.engine())
	if err := compiler.AddResource(location, doc); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = faults(invalid.Err)
	}
	return compiled, err
}

// weigh spends a unit of the budget on each part of node, following its references.
func weigh(root, node any, budget *int) error {
	*budget--
	if *budget < 0 {
		return errors.New("it is recursive, or too large with its references written out")
	}
	items, _ := node.([]any)
	fields, _ := node.(map[string]any)
	for key, item := range fields {
		if text, isText := item.(string); isText {
			switch key {
			case "$ref":
				item = definition(root, text)
				if item == nil {
					return fmt.Errorf("it refers to %q, which is not among its own $defs", Abridge(text, MaxLabel))
				}
			case "$dynamicRef", "$recursiveRef":
				return fmt.Errorf("it uses %s: refer to its own $defs with $ref instead", key)
			case "$id", "id":
				// Below the root, it would change what a reference means.
				if *budget != schemaWeight-1 && (key == "$id" || isDraft4(root)) {
					return fmt.Errorf("it has %s below its root: leave that out", key)
				}
			}
		}
		items = append(items, item)
	}
	for _, item := range items {
		if err := weigh(root, item, budget); err != nil {
			return err
		}
	}
	return nil
}

func isDraft4(root any) bool {
	fields, _ := root.(map[string]any)
	dialect, _ := fields["$schema"].(string)
	return strings.Contains(dialect, "draft-04")
}

func definition(root any, ref string) any {
	fields, _ := root.(map[string]any)
	for _, section := range []string{"$defs", "definitions"} {
		if name, ok := strings.CutPrefix(ref, "#/"+section+"/"); ok && !strings.ContainsAny(name, "/~%") {
			definitions, _ := fields[section].(map[string]any)
			return definitions[name]
		}
	}
	return nil
}

// faults turns the library's tree of errors into one line.
func faults(err error) error {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var lines []string
	var collect func(*jsonschema.ValidationError)
	collect = func(e *jsonschema.ValidationError) {
		if len(e.Causes) == 0 && len(lines) < 5 {
			lines = append(lines, strings.TrimPrefix(e.Error(), "at '': "))
		}
		for _, cause := range e.Causes {
			collect(cause)
		}
	}
	collect(invalid)
	return errors.New(Abridge(strings.Join(lines, "; "), MaxReason/2))
}

// The library that checks schemas cannot be interrupted, and a few kilobytes can keep
// it busy for minutes. So its work is reckoned before it begins.

// compileBudget is what schemas may still cost to compile.
type compileBudget struct{ subschemas, patterns int }

func newCompileBudget() *compileBudget { return &compileBudget{MaxToolSubschemas, MaxPatterns} }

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
	errPatterns = fmt.Errorf("the patterns pass %d characters with their repeats written out: "+
		"use maxLength in place of {n}", MaxPatterns)
	foldsUnicode = regexp.MustCompile(`(?s)\(\?[a-zA-Z-]*i.*(?:[^[:ascii:]]|\\x\{)`)
)

// engine compiles each pattern once, at the cost of the budget.
func (b *compileBudget) engine() jsonschema.RegexpEngine {
	known := map[string]*pattern{}
	return func(text string) (jsonschema.Regexp, error) {
		if p := known[text]; p != nil {
			return p, nil
		}
		// Even to parse these, the library goes through a table, or all of a range.
		b.patterns -= 100 * (strings.Count(text, `\p`) + strings.Count(text, `\P`))
		if foldsUnicode.MatchString(text) {
			b.patterns -= 5000 * strings.Count(text, "-")
		}
		b.patterns -= len(text)
		if b.patterns < 0 {
			return nil, errPatterns
		}
		parsed, err := syntax.Parse(text, syntax.Perl)
		if err != nil {
			return nil, err
		}
		p := &pattern{size: sizeOf(parsed)}
		b.patterns -= max(p.size-len(text), 0)
		if b.patterns < 0 {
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

// checkBudget is what a check may still cost. Its unit is one character of a text against
// one of a pattern.
type checkBudget int

// stepCost is the cost of one part of a value against one subschema.
const stepCost = 100

// spend takes the most that checking v against s can cost, which is when every
// alternative is tried. It gives up once nothing is left.
func (b *checkBudget) spend(s *jsonschema.Schema, v any, depth int) {
	if s == nil || *b < 0 {
		return
	}
	*b -= checkBudget(stepCost + 2*depth + len(s.Required) + comparing(s, v)) // An error holds its whole path.
	single := []*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else}
	for _, inner := range slices.Concat(s.AllOf, s.AnyOf, s.OneOf, single) {
		b.spend(inner, v, depth)
	}
	switch v := v.(type) {
	case string:
		*b -= checkBudget(len(v) / 4)
		if s.Format != nil {
			*b -= checkBudget(4 * len(v))
		}
		b.match(s.Pattern, v)
	case []any:
		b.spendOnItems(s, v, depth)
	case map[string]any:
		b.spendOnFields(s, v, depth)
	}
}

func (b *checkBudget) match(re jsonschema.Regexp, text string) {
	if p, ok := re.(*pattern); ok {
		*b -= checkBudget(p.size * (len(text) + 1))
	}
}

func (b *checkBudget) spendOnItems(s *jsonschema.Schema, items []any, depth int) {
	tuple, _ := s.Items.([]*jsonschema.Schema)
	if tuple == nil {
		tuple = s.PrefixItems
	}
	for i, item := range items {
		*b--
		if i < len(tuple) {
			b.spend(tuple[i], item, depth+1)
		}
		for _, inner := range []any{s.Items, s.Items2020, s.AdditionalItems, s.Contains, s.UnevaluatedItems} {
			b.spend(schemaIn(inner), item, depth+1)
		}
	}
}

func (b *checkBudget) spendOnFields(s *jsonschema.Schema, fields map[string]any, depth int) {
	for name, names := range s.DependentRequired {
		*b -= checkBudget(len(name) + len(names))
	}
	for _, inner := range s.DependentSchemas {
		b.spend(inner, fields, depth)
	}
	for _, inner := range s.Dependencies {
		names, _ := inner.([]string)
		*b -= checkBudget(1 + len(names))
		b.spend(schemaIn(inner), fields, depth)
	}
	for name, field := range fields {
		*b -= 4
		if *b < 0 {
			return
		}
		b.spend(s.PropertyNames, name, depth+1)
		for re, inner := range s.PatternProperties {
			b.match(re, name)
			b.spend(inner, field, depth+1)
		}
		if inner := s.Properties[name]; inner != nil {
			b.spend(inner, field, depth+1)
			continue
		}
		b.spend(schemaIn(s.AdditionalProperties), field, depth+1)
		b.spend(s.UnevaluatedProperties, field, depth+1)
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
		times++
		if len(items) <= 20 { // It compares each pair of a short list.
			times += len(items) / 2
		}
	}
	if _, isText := v.(string); isText || times == 0 {
		return times
	}
	return times * partsOf(v) * stepCost / 2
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
