package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// ParseCommand reads a client's command, in either encoding, and fills in its
// defaults.
func ParseCommand(verb Verb, body []byte) (Command, *Refusal) {
	row := slices.IndexFunc(verbs, func(s VerbSpec) bool { return s.Command && s.Verb == verb })
	if row < 0 {
		return nil, Refuse(CodeInvalid, "%q is no command: use one of %s", verb, list(CommandVerbs()))
	}
	cmd := reflect.New(verbs[row].Body).Interface().(Command)
	if no := Parse(body, cmd); no != nil {
		return nil, no
	}
	if no := firstOf(cmd.Head().checkHeader(), cmd.check()); no != nil {
		return nil, no
	}
	if verbs[row].Target == OnFamily && cmd.Head().Child != "" {
		return nil, Refuse(CodeInvalid, `%s is for a whole thread: leave "child" out`, verb)
	}
	return cmd, nil
}

// PeekID returns the id in a command that ParseCommand refused, if it can be
// made out.
func PeekID(body []byte) string {
	if len(body) > MaxBody {
		return ""
	}
	encoding, body := readable(body)
	find := jsonField
	if encoding == MessagePack {
		find = packedField
	}
	field := find(body, "id")
	if len(field) > 8*MaxLabel { // No escapes make an id that long.
		return ""
	}
	tree, _ := encoding.tree(field)
	if id, ok := tree.(string); ok && checkLabel("id", id) == nil {
		return id
	}
	return ""
}

// CheckSize refuses a body that is past MaxBody or MaxValues, at a small part of the
// cost of parsing it. Parse and ParseCommand begin with it.
func CheckSize(body []byte) *Refusal {
	if len(body) > MaxBody {
		return Refuse(CodeTooLarge, "the body has %d bytes: send at most %d, and the rest as an attachment",
			len(body), MaxBody)
	}
	if encoding, body := readable(body); encoding.tooManyValues(body) {
		return Refuse(CodeTooLarge,
			"the body has more than %d values and keys: send such data as one string, or as an attachment", MaxValues)
	}
	return nil
}

// Parse reads a client's body, in either encoding, into the struct at v. Unlike
// Unmarshal, it refuses what it does not understand. An empty body is {}.
func Parse(body []byte, v any) *Refusal {
	fields, no := parseFields(body)
	if no != nil {
		return no
	}
	if no := checkFields("", fields, reflect.TypeOf(v).Elem()); no != nil {
		return no
	}
	// Both encodings take this one road into the struct, so that they cannot
	// disagree, and MessagePack's integers cannot wrap.
	text, err := json.Marshal(fields)
	if err == nil {
		err = json.Unmarshal(text, v)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return Refuse(CodeInvalid, "%q must be %s, not %s", field, describe(mismatch.Type), mismatch.Value)
	}
	if err != nil {
		return Refuse(CodeInvalid, "%v", err)
	}
	if query, ok := v.(interface{ foldIDs() }); ok {
		query.foldIDs()
	}
	return nil
}

func parseFields(body []byte) (map[string]any, *Refusal) {
	if no := CheckSize(body); no != nil {
		return nil, no
	}
	encoding, body := readable(body)
	if encoding == JSON && len(bytes.TrimSpace(body)) == 0 {
		return nil, nil
	}
	tree, err := encoding.tree(body)
	if err != nil {
		return nil, Refuse(CodeInvalid, "the body is not valid %s: %v", encoding, err)
	}
	fields, ok := tree.(map[string]any)
	if !ok {
		return nil, Refuse(CodeInvalid, `the body is not an object: send one like {"text": "hello"}`)
	}
	return fields, nil
}

// checkFields refuses the fields in tree that the type t has no place for.
func checkFields(prefix string, tree any, t reflect.Type) *Refusal {
	if items, ok := tree.([]any); ok && t.Kind() == reflect.Slice {
		for _, item := range items {
			if no := checkFields(prefix, item, t.Elem()); no != nil {
				return no
			}
		}
	}
	fields, ok := tree.(map[string]any)
	if !ok || t.Kind() != reflect.Struct {
		return nil
	}
	known := fieldsOf(t)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		inner, ok := known[name]
		if !ok {
			return Refuse(CodeInvalid, "unknown field %q: the fields are %s",
				prefix+Abridge(name, MaxLabel), list(slices.Sorted(maps.Keys(known))))
		}
		if no := checkFields(prefix+name+".", fields[name], inner); no != nil {
			return no
		}
	}
	return nil
}

var knownFields sync.Map

// fieldsOf returns the types of a struct's fields, by their names on the wire.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if known, ok := knownFields.Load(t); ok {
		return known.(map[string]reflect.Type)
	}
	known := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			known[name] = f.Type
		}
	}
	knownFields.Store(t, known)
	return known
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "a whole number from 0 up"
	}
}

func required(field, value string) *Refusal {
	if value == "" {
		return Refuse(CodeInvalid, "%q is missing", field)
	}
	return checkLabel(field, value)
}

func optionalName(what string, name *string) *Refusal {
	*name = strings.TrimSpace(*name)
	if *name == "" {
		return nil
	}
	return CheckName(what, *name)
}

// choose accepts one of the choices in any case. The first is the default.
func choose[T ~string](field string, value *T, choices ...T) *Refusal {
	typed := *value
	if *value == "" {
		*value = choices[0]
	}
	fold(value)
	if !slices.Contains(choices, *value) {
		return Refuse(CodeInvalid, "%s is %q: use one of %s", field, typed, list(choices))
	}
	return nil
}

func fold[T ~string](value *T) { *value = T(strings.ToLower(strings.TrimSpace(string(*value)))) }

func list[T ~string](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}
