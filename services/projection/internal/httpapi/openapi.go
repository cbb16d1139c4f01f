package httpapi

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/belay-run/belay/contracts"
)

// tree is a JSON object.
type tree = map[string]any

// describer collects the schemas that the operations refer to.
type describer struct {
	schemas tree
	err     error
}

func openAPI(context.Context, *call, none) (tree, error) {
	d, paths := describer{schemas: tree{}}, map[string]tree{}
	for _, r := range routes() {
		path := strings.Replace(r.path, "...}", "}", 1)
		if paths[path] == nil {
			paths[path] = tree{}
		}
		paths[path][strings.ToLower(r.method)] = d.operation(r, path)
	}
	return tree{
		"openapi":  "3.1.0",
		"info":     tree{"title": "Belay", "version": "1", "description": "Ignore the fields, codes and event types that you do not know: later releases add them."},
		"security": []tree{{"token": []string{}}},
		"paths":    paths,
		"components": tree{
			"schemas":         d.schemas,
			"securitySchemes": tree{"token": tree{"type": "http", "scheme": "bearer"}},
		},
	}, d.err
}

func (d *describer) operation(r route, path string) tree {
	answers := d.content(r.answer, true)
	responses := tree{
		"200":     tree{"description": "Done", "content": answers},
		"default": tree{"description": "A problem", "content": tree{mediaProblem: d.refer(reflect.TypeFor[problem](), true)}},
	}
	op, inputs := tree{"operationId": r.id, "summary": r.summary, "responses": responses}, d.parameters(r, path)
	if strings.HasPrefix(path, projectPath) {
		op["description"] = "It takes the role " + r.role.String() + "."
	}
	if r.body != nil {
		op["requestBody"] = tree{"content": d.content(r.body, false)}
	}
	if r.command {
		inputs = append(inputs, tree{"name": headerKey, "in": "header", "schema": tree{"type": "string"}})
		responses["202"] = tree{"description": "Stored, but not decided yet", "content": d.content(reflect.TypeFor[undecided](), true)}
	}
	if r.streams {
		inputs = append(inputs, tree{"name": headerLastEvent, "in": "header", "schema": tree{"type": "integer"}})
		answers[mediaStream] = tree{"schema": tree{"type": "string"}}
	}
	if len(inputs) > 0 {
		op["parameters"] = inputs
	}
	return op
}

func (d *describer) parameters(r route, path string) (inputs []tree) {
	for segment := range strings.SplitSeq(path, "/") {
		if name := strings.Trim(segment, "{}"); name != segment {
			inputs = append(inputs, tree{"name": name, "in": "path", "required": true, "schema": tree{"type": "string"}})
		}
	}
	query := d.schema(r.query)
	for _, name := range slices.Sorted(maps.Keys(query.Properties)) {
		inputs = append(inputs, tree{"name": name, "in": "query", "required": slices.Contains(query.Required, name), "schema": query.Properties[name]})
	}
	return inputs
}

func (d *describer) content(t reflect.Type, answer bool) tree {
	switch t {
	case reflect.TypeFor[file]():
		return tree{mediaBytes: tree{}}
	case reflect.TypeFor[tree]():
		return tree{mediaJSON: tree{}}
	}
	return tree{mediaJSON: d.refer(t, answer)}
}

func (d *describer) refer(t reflect.Type, answer bool) tree {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, schema := strings.ToUpper(t.Name()[:1])+t.Name()[1:], d.schema(t)
	if answer {
		allowMore(schema)
	}
	d.schemas[name] = schema
	return tree{"schema": tree{"$ref": "#/components/schemas/" + name}}
}

func (d *describer) schema(t reflect.Type) *jsonschema.Schema {
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{
		TypeSchemas: map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[contracts.Value](): {Description: "Any JSON"}},
	})
	if err != nil {
		d.err = errors.Join(d.err, err)
		return new(jsonschema.Schema)
	}
	return schema
}

// allowMore keeps a generated client working when an answer gains a field.
func allowMore(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	if more := s.AdditionalProperties; more != nil && more.Not != nil {
		s.AdditionalProperties = nil
	}
	allowMore(s.Items)
	allowMore(s.AdditionalProperties)
	for _, property := range s.Properties {
		allowMore(property)
	}
}
