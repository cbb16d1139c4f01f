// Package schema describes Go types in JSON Schema, for the documents that other
// systems read: schemas.json, asyncapi.json and openapi.json in docs/reference.
// `make generate` writes all three.
package schema

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/belay-run/belay/contracts"
)

// IgnoreUnknown is the advice at the head of each document.
const IgnoreUnknown = "Ignore the fields, codes and event types that you do not know: later releases add them."

// Direction says who reads a body, and so how strict its schema is.
type Direction int

const (
	// Input is read by Belay, which refuses the fields and words that it does not know.
	Input Direction = iota
	// Output is read by clients, which must take those that a later release adds.
	Output
)

// Set collects the definitions that one document refers to.
type Set struct {
	// Definitions belong at the place in the document that NewSet was given.
	Definitions map[string]*jsonschema.Schema

	place   string
	defined map[string]use
	err     error
}

type use struct {
	reflect.Type
	Direction
}

// NewSet returns a set whose references start with place, such as "#/definitions/".
func NewSet(place string) *Set {
	return &Set{Definitions: map[string]*jsonschema.Schema{}, place: place, defined: map[string]use{}}
}

// Err reports the types that could not be described.
func (s *Set) Err() error { return s.err }

// Refer defines a named type, and returns a reference to it.
func (s *Set) Refer(t reflect.Type, d Direction) *jsonschema.Schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, this := strings.ToUpper(t.Name()[:1])+t.Name()[1:], use{t, d}
	if other, taken := s.defined[name]; !taken {
		s.defined[name] = this
		s.Definitions[name] = s.Describe(t, d)
	} else if other != this {
		s.err = errors.Join(s.err, fmt.Errorf("%s and %s would both be defined as %s", other.Type, t, name))
	}
	return &jsonschema.Schema{Ref: s.place + name}
}

// Describe returns a type's own schema.
func (s *Set) Describe(t reflect.Type, d Direction) *jsonschema.Schema {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[contracts.Value](), kind == reflect.Interface:
		return &jsonschema.Schema{Description: "Any JSON."}
	case t == reflect.TypeFor[time.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[[]byte]():
		return &jsonschema.Schema{Types: []string{"string", "null"}, ContentEncoding: "base64"}
	case t == reflect.TypeFor[contracts.Event]():
		return s.event()
	case kind == reflect.Struct:
		return s.object(t, d)
	case kind == reflect.Slice:
		return &jsonschema.Schema{Types: []string{"array", "null"}, Items: s.part(t.Elem(), d)}
	case kind == reflect.Map:
		return &jsonschema.Schema{Types: []string{"object", "null"}, AdditionalProperties: s.part(t.Elem(), d)}
	case len(noteOn(t).Words) > 0:
		return enum(noteOn(t), d)
	}
	scalar, err := jsonschema.ForType(t, nil)
	if err != nil {
		s.err = errors.Join(s.err, err)
		return new(jsonschema.Schema)
	}
	return scalar
}

// part describes a field or an item. Those of an input are written out in place,
// which leaves their names to the open forms that outputs use.
func (s *Set) part(t reflect.Type, d Direction) *jsonschema.Schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if d == Output && t.PkgPath() == contractsPath && (t.Kind() == reflect.Struct || len(noteOn(t).Words) > 0) {
		return s.Refer(t, d)
	}
	return s.Describe(t, d)
}

func (s *Set) object(t reflect.Type, d Direction) *jsonschema.Schema {
	object := &jsonschema.Schema{Type: "object", Description: noteOn(t).Text, Properties: map[string]*jsonschema.Schema{}}
	if d == Input {
		object.AdditionalProperties = &jsonschema.Schema{Not: new(jsonschema.Schema)}
	}
	s.addFields(object, t, d)
	return object
}

// addFields does not use reflect.VisibleFields, which hides a field by its name in
// Go, where encoding/json goes by its name in the tag.
func (s *Set) addFields(object *jsonschema.Schema, t reflect.Type, d Direction) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			s.addFields(object, field.Type, d)
		}
		if name == "" || name == "-" {
			continue
		}
		property := s.part(field.Type, d)
		property.Description = strings.TrimSpace(noteOn(t).Fields[name] + "\n\n" + property.Description)
		object.Properties[name], object.PropertyOrder = property, append(object.PropertyOrder, name)
		if !strings.Contains(options, "omit") {
			object.Required = append(object.Required, name)
		}
	}
}

// event ties the data to the type, and leaves that of an unknown type free.
func (s *Set) event() *jsonschema.Schema {
	event, payloads := s.object(reflect.TypeFor[contracts.Event](), Output), contracts.PayloadTypes()
	kind := &jsonschema.Schema{Type: "string", Description: "Skip an event whose type you do not know."}
	event.Properties["type"] = kind
	event.Properties["data"] = &jsonschema.Schema{Description: "Its fields depend on `type`."}
	for _, name := range slices.Sorted(maps.Keys(payloads)) {
		kind.Examples = append(kind.Examples, name)
		event.AllOf = append(event.AllOf, &jsonschema.Schema{
			If:   &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{"type": {Const: new(any(name))}}},
			Then: &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{"data": s.Refer(payloads[name], Output)}},
		})
	}
	return event
}

func enum(n note, d Direction) *jsonschema.Schema {
	var words []any
	lines := []string{n.Text, ""}
	for _, w := range n.Words {
		words = append(words, w.Word)
		if w.Text != "" {
			lines = append(lines, "- "+w.Text)
		}
	}
	text := strings.TrimSpace(strings.Join(lines, "\n"))
	if d == Input {
		return &jsonschema.Schema{Type: "string", Description: text, Enum: words}
	}
	text += "\n\nThe examples are all the words of this release. Later ones may add more."
	return &jsonschema.Schema{Type: "string", Description: text, Examples: words}
}

// note is what the source says about a type, and reflection cannot.
type note struct {
	Text string `json:"text,omitempty"`
	// Fields are comments, by the field's name in JSON.
	Fields map[string]string `json:"fields,omitempty"`
	// Words are the type's constants.
	Words []word `json:"words,omitempty"`
}

type word struct {
	Word string `json:"word"`
	Text string `json:"text,omitempty"`
}

// notesFile is generated, as the service that serves the OpenAPI document has no source to read.
//
//go:embed notes.json
var notesFile []byte

var notes = sync.OnceValue(func() (byType map[string]note) {
	_ = json.Unmarshal(notesFile, &byType) // A test holds the file to what it should be.
	return byType
})

var contractsPath = reflect.TypeFor[contracts.Event]().PkgPath()

func noteOn(t reflect.Type) note {
	if t.PkgPath() != contractsPath {
		return note{}
	}
	return notes()[t.Name()]
}
