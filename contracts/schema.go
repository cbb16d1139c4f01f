package contracts

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// schemaWeight bounds the parts of a schema, with its references written out.
	schemaWeight = 10_000
	// checkWeight bounds those times the parts of a value. Each pair can cost an
	// error, and the library collects them all.
	checkWeight = 2_000_000
)

// CheckSchema reports why a value cannot serve as a JSON Schema. Belay takes
// references only into the schema's own $defs or definitions, and no recursion.
func CheckSchema(schema Value) error {
	_, _, err := compile(schema)
	return err
}

// Check reports how v fails to match a JSON Schema. An absent schema takes anything.
func (v Value) Check(schema Value) error {
	if schema == "" {
		return nil
	}
	compiled, weight, err := compile(schema)
	if err != nil {
		return err
	}
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(string(v.text())))
	if err != nil {
		return err
	}
	if parts := partsOf(instance); parts > checkWeight/weight {
		return fmt.Errorf("it has %d parts, and a schema of this size can check at most %d", parts, checkWeight/weight)
	}
	return faults(compiled.Validate(instance))
}

func partsOf(node any) int {
	items, _ := node.([]any)
	fields, _ := node.(map[string]any)
	parts := 1
	for _, item := range slices.AppendSeq(items, maps.Values(fields)) {
		parts += partsOf(item)
	}
	return parts
}

func compile(schema Value) (compiled *jsonschema.Schema, weight int, err error) {
	const location = "belay:///schema"
	if len(schema) > MaxInline {
		return nil, 0, fmt.Errorf("it is larger than %d KiB", MaxInline>>10)
	}
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(string(schema.text())))
	if err != nil {
		return nil, 0, err
	}
	budget := schemaWeight
	if err := weigh(doc, doc, &budget); err != nil {
		return nil, 0, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // By default it would read files.
	if err := compiler.AddResource(location, doc); err != nil {
		return nil, 0, err
	}
	compiled, err = compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = faults(invalid.Err)
	}
	return compiled, schemaWeight - budget, err
}

// weigh spends a unit of the budget on each part of node, following its references.
func weigh(root, node any, budget *int) error {
	if *budget--; *budget < 0 {
		return errors.New("it is recursive, or too large with its references written out")
	}
	items, _ := node.([]any)
	fields, _ := node.(map[string]any)
	for key, item := range fields {
		if text, isText := item.(string); isText {
			switch key {
			case "$ref":
				if item = definition(root, text); item == nil {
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
