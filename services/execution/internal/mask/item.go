package mask

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// spared are the only fields that are not masked. Programs look things up by them. A
// declined message goes back to the queue, and is in the journal already.
var spared = map[reflect.Type][]string{
	reflect.TypeFor[wire.Item]():                  {"Sub", "Fetched", "Declined"},
	reflect.TypeFor[wire.Subagent]():              {"Parent"},
	reflect.TypeFor[contracts.ToolCall]():         {"Call"},
	reflect.TypeFor[contracts.ToolEnded]():        {"Call"},
	reflect.TypeFor[contracts.Ask]():              {"Call", "Fingerprint"},
	reflect.TypeFor[contracts.EnvironmentReady](): {"Session"},
	reflect.TypeFor[contracts.SessionChanged]():   {"Session"},
	reflect.TypeFor[contracts.Checkpoint]():       {"Base", "Began", "Commit"},
	reflect.TypeFor[contracts.Blob]():             {"Object"},
}

func (s *Set) item(item wire.Item) wire.Item {
	masked := item
	s.within(reflect.ValueOf(&masked).Elem())
	if item.Asked != nil {
		masked.Asked.Command = s.command(item.Asked.Command)
		for i, diff := range item.Asked.Diffs {
			masked.Asked.Diffs[i].Old = s.old(diff)
		}
	}
	return masked
}

// within masks every string in v, so that no new field can be forgotten. It copies what
// v points to, as the driver goes on using that.
func (s *Set) within(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.IsZero():
	case v.Type() == reflect.TypeFor[contracts.Value]():
		v.SetString(string(s.value(contracts.Value(v.String()))))
	case kind == reflect.String:
		v.SetString(s.Text(v.String()))
	case kind == reflect.Pointer:
		clone := reflect.New(v.Type().Elem())
		clone.Elem().Set(v.Elem())
		s.within(clone.Elem())
		v.Set(clone)
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			s.within(v.Index(i))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() && !field.IsZero() && !slices.Contains(spared[v.Type()], v.Type().Field(i).Name) {
				s.within(field)
			}
		}
	}
}

// value masks the strings in JSON, and not its text, where a secret may share an escape.
func (s *Set) value(v contracts.Value) contracts.Value {
	if !strings.Contains(string(v), `\`) && s.find(string(v)) == nil {
		return v
	}
	var tree any
	decoder := json.NewDecoder(strings.NewReader(string(v)))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // A Value is JSON.
	tree, changed := s.tree(tree)
	if changed {
		v, _ = contracts.ValueOf(tree) // It has the shape of a Value.
	}
	return v
}

func (s *Set) tree(node any) (_ any, changed bool) {
	switch node := node.(type) {
	case string:
		masked := s.Text(node)
		return masked, masked != node
	case json.Number:
		if masked := s.Text(string(node)); masked != string(node) {
			return masked, true
		}
	case []any:
		for i, element := range node {
			masked, differs := s.tree(element)
			node[i], changed = masked, changed || differs
		}
	case map[string]any:
		for i, key := range slices.Sorted(maps.Keys(node)) {
			masked, differs := s.tree(node[key])
			delete(node, key)
			name := s.Text(key)
			// Two members must not become one, which would hide the other.
			for base, n := name, i; has(node, name); n++ {
				name = base + strconv.Itoa(n)
			}
			node[name], changed = masked, changed || differs || name != key
		}
	}
	return node, changed
}

func has(object map[string]any, key string) bool {
	_, found := object[key]
	return found
}
