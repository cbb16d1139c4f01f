package contracts

import (
	"encoding/json"

	"github.com/vmihailenco/msgpack/v5"
)

// Value is free-form data, such as a tool's input. It holds canonical JSON, so
// equal values are equal strings, and it travels as a native structure in both
// encodings. The zero Value is absent, and so is null. Make one with ValueOf.
type Value string

// ValueOf converts anything that encoding/json can encode.
func ValueOf(v any) (Value, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return "", err
	}
	var value Value
	err = value.UnmarshalJSON(text)
	return value, err
}

// ParseValue reads JSON from someone who is not trusted to keep within MaxValues.
func ParseValue(text []byte) (value Value, err error) {
	if JSON.crowded(text) {
		return "", errTooMany
	}
	err = value.UnmarshalJSON(text)
	return value, err
}

// Decode stores the value in out, as json.Unmarshal does.
func (v Value) Decode(out any) error { return json.Unmarshal(v.text(), out) }

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) { return v.text(), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(text []byte) error { return v.set(JSON.tree(text)) }

// EncodeMsgpack implements msgpack.CustomEncoder.
func (v Value) EncodeMsgpack(enc *msgpack.Encoder) error {
	tree, err := JSON.tree(v.text())
	if err != nil {
		return err
	}
	return enc.Encode(tree)
}

// DecodeMsgpack implements msgpack.CustomDecoder.
func (v *Value) DecodeMsgpack(dec *msgpack.Decoder) error { return v.set(packedTree(dec)) }

func (v Value) text() []byte {
	if v == "" {
		return []byte("null")
	}
	return []byte(v)
}

func (v *Value) set(tree any, err error) error {
	switch {
	case err != nil:
		return err
	case tree == nil:
		*v = ""
		return nil
	case depthOf(tree) > MaxDepth:
		return errTooDeep
	}
	text, err := JSON.Marshal(tree)
	*v = Value(text)
	return err
}

func depthOf(tree any) int {
	deepest := 0
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			deepest = max(deepest, depthOf(item))
		}
	case map[string]any:
		for _, item := range tree {
			deepest = max(deepest, depthOf(item))
		}
	default:
		return 0
	}
	return deepest + 1
}
