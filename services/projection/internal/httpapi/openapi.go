package httpapi

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/schema"
)

// tree is a JSON object.
type tree = map[string]any

// describer collects the schemas that the operations refer to.
type describer struct{ *schema.Set }

func openAPI(context.Context, *call, none) (tree, error) {
	d, paths := describer{schema.NewSet("#/components/schemas/")}, map[string]tree{}
	for _, r := range routes() {
		path := strings.Replace(r.path, "...}", "}", 1)
		if paths[path] == nil {
			paths[path] = tree{}
		}
		paths[path][strings.ToLower(r.method)] = d.operation(r, path)
	}
	return tree{
		"openapi":  "3.1.0",
		"info":     tree{"title": "Belay", "version": "1", "description": schema.IgnoreUnknown},
		"security": []tree{{"token": []string{}}},
		"paths":    paths,
		"components": tree{
			"schemas":         d.Definitions,
			"securitySchemes": tree{"token": tree{"type": "http", "scheme": "bearer"}},
		},
	}, d.Err()
}

func (d describer) operation(r route, path string) tree {
	answers := d.content(r.answer, schema.Output)
	problems := tree{mediaProblem: d.refer(reflect.TypeFor[problem](), schema.Output)}
	responses := tree{
		"200":     tree{"description": "Done", "content": answers},
		"default": tree{"description": "A problem", "content": problems},
	}
	op, inputs := tree{"operationId": r.id, "summary": r.summary, "responses": responses}, d.parameters(r, path)
	if strings.HasPrefix(path, projectPath) {
		op["description"] = "It takes the role " + r.role.String() + "."
	}
	if r.body != nil {
		op["requestBody"] = tree{"content": d.content(r.body, schema.Input)}
	}
	if r.command {
		inputs = append(inputs, tree{"name": headerKey, "in": "header", "schema": tree{"type": "string"}})
		content := d.content(reflect.TypeFor[undecided](), schema.Output)
		responses["202"] = tree{"description": "Stored, but not decided yet", "content": content}
	}
	if r.verb == contracts.VerbEvents {
		inputs = append(inputs, tree{"name": headerLastEvent, "in": "header", "schema": tree{"type": "integer"}})
		answers[mediaStream] = tree{"schema": tree{"type": "string"}}
	}
	if len(inputs) > 0 {
		op["parameters"] = inputs
	}
	return op
}

func (d describer) parameters(r route, path string) (inputs []tree) {
	for segment := range strings.SplitSeq(path, "/") {
		if name := strings.Trim(segment, "{}"); name != segment {
			inputs = append(inputs, tree{"name": name, "in": "path", "required": true, "schema": tree{"type": "string"}})
		}
	}
	query := d.Describe(r.query, schema.Input)
	for _, name := range slices.Sorted(maps.Keys(query.Properties)) {
		required := slices.Contains(query.Required, name)
		inputs = append(inputs, tree{"name": name, "in": "query", "required": required, "schema": query.Properties[name]})
	}
	return inputs
}

func (d describer) content(t reflect.Type, direction schema.Direction) tree {
	switch t {
	case reflect.TypeFor[file]():
		return tree{mediaBytes: tree{}}
	case reflect.TypeFor[tree]():
		return tree{mediaJSON: tree{}}
	}
	return tree{mediaJSON: d.refer(t, direction)}
}

func (d describer) refer(t reflect.Type, direction schema.Direction) tree {
	return tree{"schema": d.Refer(t, direction)}
}
