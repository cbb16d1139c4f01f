package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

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
	if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, locate(syntax, body)
		}
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.UseNumber()
	return jsonTree(dec, maxNesting)
}

// locate gives the column too, as most bodies are one long line.
func locate(err *json.SyntaxError, text []byte) error {
	before := text[:max(err.Offset-1, 0)]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("line %d, column %d: %w: use straight double quotes, and no comments or trailing commas", line, column, err)
}

func jsonTree(dec *json.Decoder, depth int) (any, error) {
	token, err := dec.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Number:
		return number(token)
	case json.Delim:
		if depth == 0 {
			return nil, errTooDeep
		}
		tree, err := collect(token == '{', dec.More, func() (any, error) { return jsonTree(dec, depth-1) })
		if err == nil {
			_, err = dec.Token() // the closing bracket
		}
		return tree, err
	default:
		return token, nil
	}
}

// number keeps whole numbers exact where 64 bits allow.
func number(n json.Number) (any, error) {
	if i, err := n.Int64(); err == nil {
		return i, nil
	}
	if u, err := strconv.ParseUint(n.String(), 10, 64); err == nil {
		return u, nil
	}
	f, err := n.Float64()
	if f == 0 {
		return int64(0), err // -0.0 would be written as -0, and read back as 0.
	}
	return f, err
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
	items, fields := []any{}, map[string]any{}
	for more() {
		item, err := next()
		if err != nil {
			return nil, err
		}
		if !isMap {
			items = append(items, item)
			continue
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
	if isMap {
		return fields, nil
	}
	return items, nil
}
