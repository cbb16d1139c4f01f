package contracts

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaWeight bounds the parts of a schema, with its references written out.
const schemaWeight = 10_000

// CheckSchema reports why a value cannot serve as a JSON Schema. Belay takes
// references only into the schema's own $defs or definitions, and no recursion.
func CheckSchema(schema Value) error { return newAllowance().admit(schema) }

// admit holds a new schema to the limits.
func (a *allowance) admit(schema Value) error {
	doc, err := readSchema(schema)
	if err != nil {
		return err
	}
	n := subschemasIn(doc)
	if a.subschemas -= n; n > MaxSubschemas || a.subschemas < 0 {
		return fmt.Errorf("it has too many subschemas: use at most %d in one schema, and %d in a thread's tools", MaxSubschemas, MaxToolSubschemas)
	}
	if _, err = a.compile(doc); a.patterns < 0 {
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
	a := &allowance{patterns: math.MaxInt}
	compiled, err := a.compile(doc)
	if err != nil {
		return err
	}
	a.patterns = MaxPatterns // For those in the value, under "format": "regex".
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(string(v.text())))
	if err != nil {
		return err
	}
	left := effort(MaxCheckSteps * stepEffort)
	if left.spend(compiled, instance, 0); left < 0 {
		return fmt.Errorf("checking it against the schema could take more than %d steps: give a smaller value, or use a simpler schema", MaxCheckSteps)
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

func (a *allowance) compile(doc any) (*jsonschema.Schema, error) {
	const location = "belay:///schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // By default it would read files.
	compiler.UseRegexpEngine(a.engine())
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
