package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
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
	return fmt.Errorf("line %d, column %d: %w: use straight double quotes, and no comments or trailing commas", line, column, err)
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
