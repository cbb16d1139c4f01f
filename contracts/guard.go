package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxNesting leaves room for the envelopes around a value of MaxDepth.
const maxNesting = 2 * MaxDepth

var (
	errTruncated = errors.New("it ends before the data that it declares")
	errTooDeep   = fmt.Errorf("it nests too deeply: use at most %d levels", MaxDepth)
	errTooMany   = fmt.Errorf("it has more than %d values and keys", MaxValues)
)

// tooManyValues reports whether a body has more than MaxValues. It allocates nothing, and
// reads no further than it must. A body with an earlier fault is left to the decoder,
// which can say more about that.
func (e Encoding) tooManyValues(body []byte) bool {
	left := MaxValues
	if len(body) <= left {
		return false
	}
	if e == MessagePack {
		_, err := skipValue(body, maxNesting, &left)
		return errors.Is(err, errTooMany)
	}
	text := tokens{body}
	return errors.Is(text.skip(&left), errTooMany)
}

// guard checks that body is exactly one MessagePack value of bounded depth,
// without allocating. The decoder trusts declared lengths and recurses freely,
// so a dozen hostile bytes would end the process in a way that recover cannot
// catch.
func guard(body []byte) error {
	rest, err := skipValue(body, maxNesting, new(math.MaxInt))
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d stray bytes follow it", len(rest))
	}
	return err
}

// skipValue passes over one MessagePack value, and takes it and its parts from those left.
func skipValue(b []byte, depth int, left *int) (rest []byte, err error) {
	*left--
	if *left < 0 {
		return nil, errTooMany
	}
	if len(b) == 0 {
		return nil, errTruncated
	}
	f, ok := formatOf(b[0])
	if !ok {
		return nil, fmt.Errorf("0x%x starts no value", b[0])
	}
	b = b[1:]
	if len(b) < f.lengthBytes {
		return nil, errTruncated
	}
	n := f.length
	for _, digit := range b[:f.lengthBytes] {
		n = n<<8 | uint64(digit)
	}
	b = b[f.lengthBytes:]

	if f.valuesEach == 0 {
		n += f.extra
		if n > uint64(len(b)) {
			return nil, errTruncated
		}
		return b[n:], nil
	}
	if depth == 0 {
		return nil, errTooDeep
	}
	// Each value takes a byte, so a false count fails as soon as b runs out.
	for range n * f.valuesEach {
		if b, err = skipValue(b, depth-1, left); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// packedField returns the value of one key of a MessagePack map as it is written,
// and builds nothing. It is nil unless the map has that key once.
func packedField(body []byte, key string) (field []byte) {
	f, _ := formatOf(body[0])
	if f.valuesEach != 2 || len(body) <= f.lengthBytes {
		return nil
	}
	left := math.MaxInt
	for rest := body[1+f.lengthBytes:]; len(rest) > 0; {
		value, err := skipValue(rest, 0, &left)
		if err != nil {
			return nil
		}
		head, _ := formatOf(rest[0])
		name := rest[1+head.lengthBytes : len(rest)-len(value)]
		if rest, err = skipValue(value, maxNesting-1, &left); err != nil || string(name) == key && field != nil {
			return nil
		}
		if string(name) == key {
			field = value[:len(value)-len(rest)]
		}
	}
	if field == nil || guard(body) != nil {
		return nil
	}
	return field
}

// format describes what follows a MessagePack type byte.
type format struct {
	length      uint64 // when the type byte gives it
	lengthBytes int    // when it follows the type byte
	extra       uint64 // an extension's own type byte
	valuesEach  uint64 // 1 in an array, 2 in a map, 0 where the length counts bytes
}

func formatOf(c byte) (format, bool) {
	switch {
	case msgpcode.IsFixedNum(c), c == msgpcode.Nil, c == msgpcode.False, c == msgpcode.True:
		return format{}, true
	case msgpcode.IsFixedMap(c):
		return format{length: uint64(c & msgpcode.FixedMapMask), valuesEach: 2}, true
	case msgpcode.IsFixedArray(c):
		return format{length: uint64(c & msgpcode.FixedArrayMask), valuesEach: 1}, true
	case msgpcode.IsFixedString(c):
		return format{length: uint64(c & msgpcode.FixedStrMask)}, true
	case c >= msgpcode.Bin8 && c <= msgpcode.Bin32:
		return format{lengthBytes: 1 << (c - msgpcode.Bin8)}, true
	case c >= msgpcode.Ext8 && c <= msgpcode.Ext32:
		return format{lengthBytes: 1 << (c - msgpcode.Ext8), extra: 1}, true
	case c == msgpcode.Float, c == msgpcode.Double:
		return format{length: 4 << (c - msgpcode.Float)}, true
	case c >= msgpcode.Uint8 && c <= msgpcode.Int64:
		return format{length: 1 << ((c - msgpcode.Uint8) % 4)}, true
	case msgpcode.IsFixedExt(c):
		return format{length: 1 << (c - msgpcode.FixExt1), extra: 1}, true
	case c >= msgpcode.Str8 && c <= msgpcode.Str32:
		return format{lengthBytes: 1 << (c - msgpcode.Str8)}, true
	case c == msgpcode.Array16, c == msgpcode.Array32:
		return format{lengthBytes: 2 << (c - msgpcode.Array16), valuesEach: 1}, true
	case c == msgpcode.Map16, c == msgpcode.Map32:
		return format{lengthBytes: 2 << (c - msgpcode.Map16), valuesEach: 2}, true
	}
	return format{}, false
}

// tokens splits JSON into brackets, strings and other scalars, without allocating.
// It is safe on any bytes, but judges none: that is for json.Valid. The standard
// Decoder has such a method too, which takes ten times as long.
type tokens struct{ rest []byte }

// between has the bytes that may stand between two tokens.
var between = [256]bool{' ': true, '\t': true, '\r': true, '\n': true, ',': true, ':': true}

func opens(c byte) bool  { return c == '[' || c == '{' }
func closes(c byte) bool { return c == ']' || c == '}' }

// trim goes to the start of the next token, if there is one.
func (t *tokens) trim() (found bool) {
	for len(t.rest) > 0 && between[t.rest[0]] {
		t.rest = t.rest[1:]
	}
	return len(t.rest) > 0
}

// next is empty at the end.
func (t *tokens) next() (token []byte) {
	if !t.trim() {
		return nil
	}
	b, n := t.rest, 1
	switch {
	case b[0] == '"':
		for ; n < len(b) && b[n] != '"'; n++ {
			if b[n] == '\\' {
				n++
			}
		}
		n = min(n+1, len(b))
	case !opens(b[0]) && !closes(b[0]):
		for n < len(b) && !between[b[n]] && !closes(b[n]) {
			n++
		}
	}
	token, t.rest = b[:n], b[n:]
	return token
}

// more reports whether a list or an object goes on. If not, it passes its end.
func (t *tokens) more() bool {
	if t.trim() && !closes(t.rest[0]) {
		return true
	}
	t.next()
	return false
}

// skip passes over one value, and takes it and its parts from those left.
func (t *tokens) skip(left *int) error {
	for depth := 0; ; {
		switch token := t.next(); {
		case token == nil:
			return errTruncated
		case closes(token[0]):
			depth--
		case *left == 0:
			return errTooMany
		case opens(token[0]):
			*left, depth = *left-1, depth+1
		default:
			*left--
		}
		if depth > maxNesting {
			return errTooDeep
		}
		if depth <= 0 {
			return nil
		}
	}
}

// unquote reads a string that is valid.
func unquote(token []byte) string {
	if bytes.IndexByte(token, '\\') < 0 {
		return string(token[1 : len(token)-1])
	}
	var text string
	_ = json.Unmarshal(token, &text)
	return text
}

// jsonField returns the value of one key of an object as it is written, and builds
// nothing. It is nil unless the object has that key once.
func jsonField(body []byte, key string) (field []byte) {
	text, left := tokens{body}, math.MaxInt
	if !json.Valid(body) || text.next()[0] != '{' {
		return nil
	}
	for text.more() {
		wanted := unquote(text.next()) == key
		text.trim()
		value := text.rest
		if text.skip(&left) != nil || wanted && field != nil {
			return nil
		}
		if wanted {
			field = value[:len(value)-len(text.rest)]
		}
	}
	return field
}
