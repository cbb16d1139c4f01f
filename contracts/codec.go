package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Encoding is one of the two forms of a body. Both use the same field names.
type Encoding string

// Services and the journal use MessagePack. Clients use either.
const (
	JSON        Encoding = "JSON"
	MessagePack Encoding = "MessagePack"
)

// EncodingOf tells the encodings apart by the first byte: JSON starts with
// ASCII or a byte order mark, and a MessagePack map or array with neither.
func EncodingOf(body []byte) Encoding {
	if len(body) > 0 && body[0] >= 0x80 && body[0] < 0xe0 {
		return MessagePack
	}
	return JSON
}

// Marshal encodes v.
func (e Encoding) Marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	if e == JSON {
		enc := json.NewEncoder(&out)
		enc.SetEscapeHTML(false)
		err := enc.Encode(v)
		return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
	}
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&out)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	err := enc.Encode(v)
	return out.Bytes(), err
}

// Unmarshal decodes what Belay wrote, in either encoding, into v. It ignores
// fields that v lacks, and it is safe on any bytes.
func Unmarshal(body []byte, v any) error {
	if EncodingOf(body) == JSON {
		return json.Unmarshal(body, v) // It checks the structure and the depth first.
	}
	if err := guard(body); err != nil {
		return err
	}
	if err := unpack(body, v); err != nil {
		return err
	}
	toUTC(reflect.ValueOf(v))
	return nil
}

// ToJSON rewrites a body of either encoding as JSON.
func ToJSON(body []byte) ([]byte, error) {
	encoding, body := readable(body)
	tree, err := encoding.tree(body)
	if err != nil {
		return nil, err
	}
	return JSON.Marshal(tree)
}

// unpack decodes MessagePack that has passed the guard.
func unpack(body []byte, v any) (err error) {
	// The library panics on some well-formed input, such as nil for a time.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a field has the wrong type: %v", cause)
		}
	}()
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(body))
	dec.SetCustomStructTag("json")
	return dec.Decode(v)
}

// readable returns a body's encoding, and the body after obeying and dropping a byte order mark.
func readable(body []byte) (Encoding, []byte) {
	if len(body) == 0 || body[0] < 0xe0 {
		return EncodingOf(body), body
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), body)
	if err != nil {
		return JSON, body
	}
	return JSON, decoded
}

// toUTC undoes MessagePack's habit of decoding times into the local zone.
func toUTC(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		toUTC(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			toUTC(v.Index(i))
		}
	case reflect.Struct:
		if !v.CanSet() {
			return
		}
		if t, ok := v.Addr().Interface().(*time.Time); ok {
			*t = t.UTC()
			return
		}
		for i := range v.NumField() {
			toUTC(v.Field(i))
		}
	default:
	}
}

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
	if JSON.tooManyValues(text) {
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

var errNotUTF8 = errors.New("its text is not UTF-8")

// tree decodes a body into maps, slices and scalars that both encodings can
// express. It refuses what the libraries would quietly guess at: repeated keys
// and broken text.
func (e Encoding) tree(body []byte) (any, error) {
	if e == MessagePack {
		if err := guard(body); err != nil {
			return nil, err
		}
		return packedTree(msgpack.NewDecoder(bytes.NewReader(body)))
	}
	if !utf8.Valid(body) {
		return nil, errNotUTF8
	}
	if !json.Valid(body) {
		err := json.Unmarshal(body, new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, locate(syntax, body)
		}
		return nil, err
	}
	return jsonTree(&tokens{body}, maxNesting)
}

// locate gives the column too, as most bodies are one long line.
func locate(err *json.SyntaxError, text []byte) error {
	before := text[:max(err.Offset-1, 0)]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("line %d, column %d: %w: use straight double quotes, and no comments or trailing commas",
		line, column, err)
}

// jsonTree reads the next value of a text that is valid.
func jsonTree(text *tokens, depth int) (any, error) {
	switch token := text.next(); token[0] {
	case '{', '[':
		if depth == 0 {
			return nil, errTooDeep
		}
		return collect(token[0] == '{', text.more, func() (any, error) { return jsonTree(text, depth-1) })
	case '"':
		return unquote(token), nil
	case 't', 'f':
		return token[0] == 't', nil
	case 'n':
		return nil, nil
	default:
		return number(string(token))
	}
}

// number keeps whole numbers exact where 64 bits allow.
func number(text string) (any, error) {
	if !strings.ContainsAny(text, ".eE") {
		if i, err := strconv.ParseInt(text, 10, 64); err == nil {
			return i, nil
		}
		if u, err := strconv.ParseUint(text, 10, 64); err == nil {
			return u, nil
		}
	}
	switch f, err := parseFloat(text); {
	case err != nil:
		return nil, fmt.Errorf("the number %s is out of range: send it as a string", Abridge(text, MaxName))
	case f == 0:
		return int64(0), nil // -0.0 would be written as -0, and read back as 0.
	default:
		return f, nil
	}
}

// parseFloat is strconv's, but for exponents of three digits. With those, that can take
// 20 µs for a number such as 5e-324, and a body has room for thousands.
func parseFloat(text string) (float64, error) {
	if e := strings.IndexAny(text, "eE"); e >= 0 && len(text) < 100 && len(strings.TrimLeft(text[e+1:], "+-0")) == 3 {
		if exact, ok := new(big.Rat).SetString(text); ok {
			if f, _ := exact.Float64(); !math.IsInf(f, 0) {
				return f, nil
			}
		}
	}
	return strconv.ParseFloat(text, 64)
}

func packedTree(dec *msgpack.Decoder) (any, error) {
	c, err := dec.PeekCode()
	if err != nil {
		return nil, err
	}
	if f, _ := formatOf(c); f.valuesEach > 0 {
		isMap, length := f.valuesEach == 2, dec.DecodeArrayLen
		if isMap {
			length = dec.DecodeMapLen
		}
		n, err := length()
		if err != nil {
			return nil, err
		}
		return collect(isMap, func() bool { n--; return n >= 0 }, func() (any, error) { return packedTree(dec) })
	}
	if msgpcode.IsString(c) || msgpcode.IsBin(c) {
		text, err := dec.DecodeString()
		if err == nil && !utf8.ValidString(text) {
			err = errNotUTF8
		}
		return text, err
	}
	scalar, err := dec.DecodeInterfaceLoose()
	if t, ok := scalar.(time.Time); ok {
		return t.UTC().Format(time.RFC3339Nano), err
	}
	if scalar == 0.0 {
		return int64(0), err // As in number, there is no -0.
	}
	return scalar, err
}

// collect builds a map or a slice from the values that next yields.
func collect(isMap bool, more func() bool, next func() (any, error)) (any, error) {
	if !isMap {
		items := []any{}
		for more() {
			item, err := next()
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
	fields := map[string]any{}
	for more() {
		item, err := next()
		if err != nil {
			return nil, err
		}
		key, ok := item.(string)
		if !ok {
			return nil, errors.New("a key is not a string")
		}
		if _, repeated := fields[key]; repeated {
			return nil, fmt.Errorf("the key %q appears twice", Abridge(key, MaxLabel))
		}
		if fields[key], err = next(); err != nil {
			return nil, err
		}
	}
	return fields, nil
}
