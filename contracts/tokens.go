package contracts

import (
	"bytes"
	"encoding/json"
	"math"
)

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
