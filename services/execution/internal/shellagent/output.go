package shellagent

import (
	"strings"
	"unicode/utf8"
)

// tailSize is how much of the output is repeated in the finished tool call.
const tailSize = 4096

// output turns a command's bytes into pieces of valid UTF-8.
type output struct {
	emit func(text string)
	// tail is the end of what was emitted.
	tail string
	// partial is the start of a character whose other bytes have yet to come.
	partial []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.partial = append(o.partial, p...)
	o.send(wholeCharacters(o.partial))
	return len(p), nil
}

// flush gives up on an unfinished character.
func (o *output) flush() {
	o.send(len(o.partial))
}

// send emits the first n waiting bytes.
func (o *output) send(n int) {
	if n == 0 {
		return
	}
	text := strings.ToValidUTF8(string(o.partial[:n]), string(utf8.RuneError))
	o.partial = o.partial[n:]
	o.emit(text)

	o.tail += text
	// Only a character that was cut in two can be invalid here.
	o.tail = strings.ToValidUTF8(o.tail[max(0, len(o.tail)-tailSize):], "")
}

// wholeCharacters returns the length of data without an unfinished last character.
func wholeCharacters(data []byte) int {
	for i := max(0, len(data)-utf8.UTFMax+1); i < len(data); i++ {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}
