package contracts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5"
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
